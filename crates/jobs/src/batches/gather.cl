KERNEL offramp_arrive(GLOBAL const u8 *bytes, GLOBAL u64 *results, u32 len) {}

// Each work-group copies `share` words of the bytes that stay in place, and serves one packet.
// `spans` has four words for each packet (from, to, length, is joined), and then the joined payloads.
KERNEL offramp_gather(GLOBAL const u32 *spans, GLOBAL const u8 *bytes, GLOBAL u8 *data, GLOBAL i64 *offsets,
                      GLOBAL i64 *lengths, GLOBAL u8 *dense, u32 count, u32 in_place, u32 share, u32 width) {
    u32 words = in_place / 8, first = GROUP_ID * share;
    u32 end = first + share < words ? first + share : words;
    for (u32 at = first + LOCAL_ID; at < end; at += GROUP_SIZE)
        ((GLOBAL u64 *)data)[at] = ((GLOBAL const u64 *)bytes)[at];
    if (GROUP_ID == 0)
        for (u32 at = 8 * words + LOCAL_ID; at < in_place; at += GROUP_SIZE)
            data[at] = bytes[at];
    if (GROUP_ID >= count)
        return;

    GLOBAL const u32 *span = spans + 4 * GROUP_ID;
    u32 to = span[1], len = span[2];
    GLOBAL const u8 *payload = (span[3] ? (GLOBAL const u8 *)(spans + 4 * count) : bytes) + span[0];
    if (LOCAL_ID == 0) {
        offsets[GROUP_ID] = to;
        lengths[GROUP_ID] = len;
    }
    if (to >= in_place)
        for (u32 at = LOCAL_ID; at < len; at += GROUP_SIZE)
            data[to + at] = payload[at];

    GLOBAL u8 *row = dense + (u64)GROUP_ID * width;
    u32 kept = len < width ? len : width;
    for (u32 at = LOCAL_ID; at < kept; at += GROUP_SIZE)
        row[at] = payload[at];
    for (u32 at = kept + LOCAL_ID; at < width; at += GROUP_SIZE)
        row[at] = 0;
}
