//! Key files as users have them.

use offramp::Keys;
use offramp::engine::decrypt::Failure;
use offramp::packet::{Protocol, build};

use crate::rig::{IN_TUNNEL, Sa, on_cpu};

fn opens(keys: &str, sa: &Sa) -> bool {
    on_cpu(keys, &[sa.tunnel(1, b"text")]).packets() == [sa.ip(IN_TUNNEL, b"text")]
}

#[test]
fn wiresharks_forms() {
    let sa = Sa::new(0xc1a9_656b, 16, 12);
    let line = sa.esp_sa();
    let forms = [
        format!("\u{feff}# Generated.\r\n\r\n{}\r\n", line.trim_end()),
        line.replace("\"\n", "\",\"32-bit\",\"0x00\""),
        line.replace("with 12 octet ICV ", ""),
        line.replace("203.0.113.1", "*").replace("203.0.113.2", "203.0.*.*").replace("IPv4", "Any"),
        line.replace("203.0.113.2", "203.0.112.0/23"),
        line.replace("0xc1a9656b", "*"),
        line.replace("0xc1a9656b", "0xC1A9**6B"),
        line.replace("0xc1a9656b", &sa.spi.to_string()),
        line.replace(&format!("0x{}", sa.hex()), &sa.hex()),
        line.replace('"', ""),
        line.replace(',', " , "),
        // An old key with the same SPI, and one for the other direction.
        Sa { spi: sa.spi, ..Sa::new(1, 32, 16) }.esp_sa()
            + &Sa::new(2, 16, 16).esp_sa().replace("0x00000002", "*")
            + &line,
        Sa::new(1, 32, 16).xfrm() + &line,
    ];
    forms.iter().for_each(|form| assert!(opens(form, &sa), "{form}"));
    for (from, to) in [("203.0.113.1", "203.0.113.9"), ("203.0.113.2", "203.0.112.0/24"), ("0xc1a9656b", "0xc1a9**6c")]
    {
        assert!(!opens(&line.replace(from, to), &sa), "{to}");
    }

    let text = Sa { material: b"a \"text\" key, + salt".into(), ..sa.clone() };
    assert!(opens(&line.replace(&format!("0x{}", sa.hex()), r"a \x22text\x22 key, + salt"), &text));
    let sa = sa.over_ipv6();
    assert!(opens(&sa.esp_sa().replace("2001:db8:a::1", "2001:DB8:*::/48"), &sa));
}

#[test]
fn the_forms_of_ip_xfrm_state() {
    let sa = Sa::new(0x1005, 32, 8);
    let (state, key) = (sa.xfrm(), sa.hex());
    let with_statistics = format!(
        "src 203.0.113.1 dst 203.0.113.2\n\tproto esp spi 0x00001005(4101) reqid 1(0x00000001) mode transport\n\
         \treplay-window 32 seq 0x00000000 flag af-unspec (0x00100000)\n\
         \taead rfc4106(gcm(aes)) 0x{key} (288 bits) 64\n\tsel src 0.0.0.0/0 dst 0.0.0.0/0 proto udp uid 0\n\
         \tlifetime config:\n\t  limit: soft (INF)(bytes), hard (INF)(bytes)\n"
    );
    let others = "src 192.0.2.1 dst 192.0.2.2\n\tproto comp spi 0x00001005 reqid 1 mode tunnel\n\tcomp deflate\n\
                  src 192.0.2.1 dst 192.0.2.2\n\tproto esp spi 0x00000000 reqid 2 mode tunnel\n";
    let forms = [
        with_statistics,
        format!(
            "{state}src 10.1.0.0/16 dst 10.2.0.0/16\n\tdir out\n\ttmpl src 203.0.113.1 dst 203.0.113.2\n\t\tproto esp spi 0x1005\n"
        ),
        format!("root@gateway:~# ip xfrm state\n{others}{state}root@gateway:~# "),
        state.replace('\n', "\\"),
        state.replace('\t', "").replace('\n', "\r\n"),
        state.replace("src 203.0.113.1", "src 10.0.0.1"),
        format!(
            "ip xfrm state add src 203.0.113.1 dst 203.0.113.2 proto esp spi 4101 \\\n aead 'rfc4106(gcm(aes))' 0x{key} 64"
        ),
    ];
    forms.iter().for_each(|form| assert!(opens(form, &sa), "{form}"));

    let on_udp = [sa.ip(Protocol::UDP, &build::udp((4501, 4502), &sa.seal(1, IN_TUNNEL, b"text")))];
    let keys = state.clone() + "\tencap type espinudp sport 4501 dport 4502 addr 0.0.0.0\n";
    assert_eq!(on_cpu(&keys, &on_udp).tally.total.decrypted, 1);
    for cipher in ["aead rfc7539esp(chacha20,poly1305)", "enc cbc(aes)"] {
        let keys = state.replace("aead rfc4106(gcm(aes))", cipher);
        assert_eq!(on_cpu(&keys, &[sa.tunnel(1, b"")]).failures(), [(Failure::OtherCipher, 1)]);
    }
}

#[test]
fn utf_16_is_read() {
    let text = format!("\u{feff}{}", Sa::new(1, 16, 16).xfrm());
    let keys = Keys::parse(Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes))).unwrap();
    assert_eq!(format!("{keys:?}"), "Keys { associations: 1, .. }");
}

#[test]
fn a_bad_file_names_its_line_and_shows_no_key() {
    let sa = Sa::new(1, 16, 16);
    let (line, state, key) = (sa.esp_sa(), sa.xfrm(), sa.hex());
    let second = |from: &str, to: &str| line.clone() + &line.replace(from, to);
    let cases = [
        (second(&key, &key[..32]), "keys:2: the key has 16 bytes"),
        (second(&key, &key[..39]), "keys:2: the key is not an even number of hex digits"),
        (second(&key, &format!("{}zz", &key[..38])), "keys:2: the key is not an even number of hex digits"),
        (second("0x00000001", &key), "keys:2: the SPI"),
        (second("203.0.113.2", &key), "keys:2: the destination"),
        (second("AES-GCM", &key), "keys:2: the fifth field"),
        (second("16 octet", "15 octet"), "keys:2: the ICV"),
        (second(",\"NULL\",\"\"", ""), "keys:2: expected the 8 or 10 fields"),
        (second("\",\"NULL\",\"\"", ""), "keys:2: a quote"),
        (format!("{line}\n{key}"), "keys:3: expected a line of"),
        (state.replace(&format!("0x{key}"), "<<Keys hidden>>"), "keys:4: the keys are hidden"),
        (state.replace(&key, &key[2..]), "keys:4: the key has 19 bytes"),
        (state.replace(" 128", ""), "keys:4: expected a tag length"),
        (state.replace("0x00000001", &key), "keys:2: the SPI"),
        (state.replace("203.0.113.2", "gateway"), "keys:1: the destination"),
        (state.replace("proto esp spi", ""), "keys:4: this key's state has no line"),
        (state.replace("aead", ""), "keys:2: this state has no line with its key"),
        ("# Nothing yet.\n".into(), "keys: it holds no security association"),
    ];
    for (text, start) in cases {
        let error = Keys::parse(&text).unwrap_err();
        assert!(error.to_string().starts_with(start), "{error} for {text}");
        assert!(!format!("{error} {error:?}").contains(&key[4..12]));
    }
    assert!(!Keys::read(format!("0x{key}")).unwrap_err().to_string().contains(&key[4..12]));
    assert!(Keys::read("/dev/zero").unwrap_err().to_string().contains("64 MiB"));
}
