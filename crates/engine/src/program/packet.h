// What a per-packet function is given. It defines `FUNCTION Verdict process(Packet *packet)`.

// Only the accessors below may use these fields.
typedef struct {
    GLOBAL u8 *offramp_header, *offramp_payload;
    u32 offramp_header_len, offramp_payload_len, offramp_has_strayed;
    u64 offramp_sum_change;
} Packet;

// The number's bits, and above them the flags of `Outcome::from_word`.
typedef struct {
    u64 offramp_word;
} Verdict;

FUNCTION u32 header_len(Packet *packet) { return packet->offramp_header_len; }
FUNCTION u32 payload_len(Packet *packet) { return packet->offramp_payload_len; }

FUNCTION u8 offramp_stray(Packet *packet) {
    packet->offramp_has_strayed = 1;
    return 0;
}

FUNCTION u8 header_byte(Packet *packet, u32 at) {
    return at < header_len(packet) ? packet->offramp_header[at] : offramp_stray(packet);
}

FUNCTION u8 payload_byte(Packet *packet, u32 at) {
    return at < payload_len(packet) ? packet->offramp_payload[at] : offramp_stray(packet);
}

#if REWRITES
FUNCTION void set_payload_byte(Packet *packet, u32 at, u8 value) {
    u32 shift = at & 1 ? 0 : 8;
    packet->offramp_sum_change += (0xffff ^ payload_byte(packet, at) << shift) + (value << shift);
    if (at < payload_len(packet))
        packet->offramp_payload[at] = value;
}
#endif

FUNCTION Verdict verdict(bool keep, float number) {
    Verdict result = {(u64)FLOAT_BITS(number) | (u64)keep << 32};
    return result;
}

FUNCTION Verdict whole_verdict(bool keep, u32 number) {
    Verdict result = {(u64)number | (u64)keep << 32 | 1ul << 33};
    return result;
}

FUNCTION Verdict process(Packet *packet);

// A span is two words, for header and payload, each a start below a length.
FUNCTION u64 offramp_serve(GLOBAL u8 *bytes, u64 header, u64 payload) {
    Packet packet = {bytes + (u32)header, bytes + (u32)payload, (u32)(header >> 32), (u32)(payload >> 32), 0, 0};
    u64 word = process(&packet).offramp_word;
    return word | (u64)packet.offramp_has_strayed << 34 | packet.offramp_sum_change % 0xffff << 40 | 1ul << 63;
}

// Each packet's outcome replaces the first word of its span.
KERNEL offramp_each_packet(GLOBAL u8 *bytes, GLOBAL u64 *spans, u32 count) {
    if (GLOBAL_ID < count)
        spans[2 * GLOBAL_ID] = offramp_serve(bytes, spans[2 * GLOBAL_ID], spans[2 * GLOBAL_ID + 1]);
}
