// The Shannon entropy of each payload, in bits per byte: near 8 for encrypted or compressed data.
//
//     offramp run examples/entropy.cl samples/office.pcap

FUNCTION Verdict process(Packet *packet) {
    u32 len = payload_len(packet);
    if (len == 0)
        return verdict(false, 0);

    u32 counts[256];
    for (u32 value = 0; value < 256; value++)
        counts[value] = 0;
    for (u32 at = 0; at < len; at++)
        counts[payload_byte(packet, at)]++;

    float bits = 0, log_len = log2((float)len);
    for (u32 value = 0; value < 256; value++)
        bits += counts[value] * (log_len - log2((float)max(counts[value], 1u)));
    return verdict(true, bits / len);
}
