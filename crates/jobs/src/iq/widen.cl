// Each work-group takes `share` items. `gain` brings them to 16 bits, so the scale is a constant and exact.
KERNEL offramp_widen(GLOBAL const short *items, GLOBAL float *samples, u32 count, u32 share, u32 gain) {
    u32 first = GROUP_ID * share, end = first + share < count ? first + share : count;
    for (u32 at = first + LOCAL_ID; at < end; at += GROUP_SIZE)
        samples[at] = (float)(items[at] * (i32)gain) * (1.0f / 32768);
}
