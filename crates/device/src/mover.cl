// A work-group copies each range. A move is three words: from, to and length.
KERNEL offramp_move(GLOBAL const u8 *from, GLOBAL u8 *to, GLOBAL const u32 *moves, u32 count) {
    if (GROUP_ID >= count)
        return;
    GLOBAL const u32 *move = moves + 3 * GROUP_ID;
    u32 len = move[2], done = 0;
    from += move[0];
    to += move[1];
    // Words where both sides allow them: across the link, each load is a long wait.
    if (((move[0] ^ move[1]) & 7) == 0) {
        u32 lead = (8 - (move[0] & 7)) & 7;
        lead = lead < len ? lead : len;
        u32 words = (len - lead) / 8;
        for (u32 at = LOCAL_ID; at < lead; at += GROUP_SIZE)
            to[at] = from[at];
        for (u32 at = LOCAL_ID; at < words; at += GROUP_SIZE)
            ((GLOBAL u64 *)(to + lead))[at] = ((GLOBAL const u64 *)(from + lead))[at];
        done = lead + 8 * words;
    }
    for (u32 at = done + LOCAL_ID; at < len; at += GROUP_SIZE)
        to[at] = from[at];
}
