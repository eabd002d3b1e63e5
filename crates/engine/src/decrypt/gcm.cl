// Verifies ESP packets that were sealed with AES-GCM, and only then decrypts them, in place.
//
// LANES threads share a packet. Each takes every LANES-th block, so that neighbours touch neighbouring
// bytes, and hashes those with that power of the hash key. The sum of their hashes is the packet's.

#define LANES 16
#define LARGEST_GROUP 128

// An order's words.
#define START 0
#define CIPHERTEXT_LEN 1
#define SECRET 2
#define STATE 3
#define HIGH_HALF 4
#define ORDER_WORDS 5
#define IS_EXTENDED 0x100u
#define DONE 0xffffffffu

// A key's words, which follow AES's round table. They start with the round keys.
#define ROUNDS 60
#define SALT 61
#define MULTIPLES 64
#define KEY_WORDS (MULTIPLES + LANES * 16 * 4)

#define HEADER_LEN 16

// Sixteen bytes, the first of which is the highest.
typedef struct {
    u64 high, low;
} Block;

FUNCTION Block block_of(u32 a, u32 b, u32 c, u32 d) {
    Block block;
    block.high = (u64)a << 32 | b;
    block.low = (u64)c << 32 | d;
    return block;
}

FUNCTION Block sum(Block one, Block other) {
    one.high ^= other.high;
    one.low ^= other.low;
    return one;
}

FUNCTION u32 swapped(u32 word) {
    return word << 24 | (word & 0xff00u) << 8 | (word >> 8 & 0xff00u) | word >> 24;
}

// The first `len` bytes, at least one, and then zeros.
FUNCTION Block first_bytes(Block block, u32 len) {
    if (len < 8) block.high &= ~(u64)0 << (64 - 8 * len);
    if (len < 16) block.low &= len > 8 ? ~(u64)0 << (128 - 8 * len) : 0;
    return block;
}

FUNCTION u32 straddling(u32 word, u32 next, u32 shift) {
    return swapped((u32)(((u64)next << 32 | word) >> shift));
}

// Packets start anywhere, and a GPU loads only aligned words.
FUNCTION Block load_block(GLOBAL const u8 *bytes, u32 at) {
    GLOBAL const u32 *words = (GLOBAL const u32 *)bytes + at / 4;
    u32 a = words[0], b = words[1], c = words[2], d = words[3], e = words[4], shift = at % 4 * 8;
    return block_of(straddling(a, b, shift), straddling(b, c, shift), straddling(c, d, shift), straddling(d, e, shift));
}

FUNCTION Block without_first(Block block, u32 bits) {
    block.high = block.high << bits | block.low >> (64 - bits);
    block.low <<= bits;
    return block;
}

// Words at the edges are shared with other threads, so those are written as bytes.
FUNCTION void add_to_bytes(GLOBAL u8 *bytes, u32 at, u32 end, Block stream) {
    for (; at < end && at % 4 != 0; at++, stream = without_first(stream, 8))
        bytes[at] ^= (u8)(stream.high >> 56);
    for (; at + 4 <= end; at += 4, stream = without_first(stream, 32))
        ((GLOBAL u32 *)bytes)[at / 4] ^= swapped((u32)(stream.high >> 32));
    for (; at < end; at++, stream = without_first(stream, 8))
        bytes[at] ^= (u8)(stream.high >> 56);
}

FUNCTION u32 turned(u32 word, u32 bits) {
    return word >> bits | word << (32 - bits);
}

FUNCTION u32 mixed_column(LOCAL const u32 *table, u32 a, u32 b, u32 c, u32 d) {
    return table[a >> 24] ^ turned(table[b >> 16 & 255], 8) ^ turned(table[c >> 8 & 255], 16) ^ turned(table[d & 255], 24);
}

// The table's two middle bytes are the plain S-box.
FUNCTION u32 last_column(LOCAL const u32 *table, u32 a, u32 b, u32 c, u32 d) {
    return (table[a >> 24] << 8 & 0xff000000u) | (table[b >> 16 & 255] & 0xff0000u) | (table[c >> 8 & 255] & 0xff00u) |
           (table[d & 255] >> 8 & 0xffu);
}

// AES of the salt, the IV and `counter`.
FUNCTION Block key_stream(LOCAL const u32 *table, GLOBAL const u32 *key, u64 iv, u32 counter) {
    u32 a = key[SALT] ^ key[0], b = (u32)(iv >> 32) ^ key[1], c = (u32)iv ^ key[2], d = counter ^ key[3];
    GLOBAL const u32 *last = key + 4 * key[ROUNDS];
    for (key += 4; key < last; key += 4) {
        u32 next_a = mixed_column(table, a, b, c, d) ^ key[0], next_b = mixed_column(table, b, c, d, a) ^ key[1];
        u32 next_c = mixed_column(table, c, d, a, b) ^ key[2], next_d = mixed_column(table, d, a, b, c) ^ key[3];
        a = next_a, b = next_b, c = next_c, d = next_d;
    }
    return block_of(last_column(table, a, b, c, d) ^ key[0], last_column(table, b, c, d, a) ^ key[1],
                    last_column(table, c, d, a, b) ^ key[2], last_column(table, d, a, b, c) ^ key[3]);
}

// A step of Horner's rule: `product` times x^32, plus `word` times the power whose `multiples` these are.
FUNCTION Block multiply_word(Block product, u32 word, GLOBAL const Block *multiples) {
    u64 out = product.low << 32;
    product.low = product.low >> 32 | product.high << 32;
    product.high >>= 32;
#pragma unroll
    for (u32 shift = 0; shift < 32; shift += 4) {
        Block multiple = multiples[word >> (28 - shift) & 15];
        product.high ^= multiple.high >> shift;
        product.low ^= multiple.low >> shift | multiple.high << 1 << (63 - shift);
        out ^= multiple.low << 1 << (63 - shift);
    }
    // x^128 is 1 + x + x^2 + x^7.
    product.high ^= out ^ out >> 1 ^ out >> 2 ^ out >> 7;
    return product;
}

// Times a power of the hash key, from 1 to LANES.
FUNCTION Block multiply(Block value, GLOBAL const u32 *key, u32 power) {
    GLOBAL const Block *multiples = (GLOBAL const Block *)(key + MULTIPLES) + 16 * (power - 1);
    Block product = multiply_word(block_of(0, 0, 0, 0), (u32)value.low, multiples);
    product = multiply_word(product, (u32)(value.low >> 32), multiples);
    product = multiply_word(product, (u32)value.high, multiples);
    return multiply_word(product, (u32)(value.high >> 32), multiples);
}

// One lane's share of the hash of the associated data, the ciphertext and their lengths.
FUNCTION Block hash_share(GLOBAL const u8 *bytes, GLOBAL const u32 *order, GLOBAL const u32 *key, u64 numbers, u32 lane) {
    u32 len = order[CIPHERTEXT_LEN], blocks = (len + 15) / 16 + 2;
    u32 spi = (u32)(numbers >> 32), low_half = (u32)numbers;
    bool is_extended = (order[STATE] & IS_EXTENDED) != 0;
    Block hash = block_of(0, 0, 0, 0);
    for (u32 index = lane; index < blocks; index += LANES) {
        Block block;
        if (index == 0)
            block = is_extended ? block_of(spi, order[HIGH_HALF], low_half, 0) : block_of(spi, low_half, 0, 0);
        else if (index == blocks - 1)
            block = block_of(0, is_extended ? 96 : 64, 0, 8 * len);
        else
            block = first_bytes(load_block(bytes, order[START] + 16 * index), len + 16 - 16 * index);
        hash = multiply(sum(hash, block), key, blocks - index < LANES ? blocks - index : LANES);
    }
    return hash;
}

KERNEL open_esp(GLOBAL u8 *bytes, GLOBAL u32 *orders, GLOBAL const u32 *tables, u32 count) {
    GROUP_SHARED u32 table[256];
    GROUP_SHARED Block shares[LARGEST_GROUP];
    GROUP_SHARED u32 is_padding_possible[LARGEST_GROUP / LANES];

    u32 lane = LOCAL_ID % LANES, team = LOCAL_ID / LANES;
    bool has_work = GLOBAL_ID / LANES < count;
    GLOBAL u32 *order = orders + (has_work ? GLOBAL_ID / LANES : 0) * ORDER_WORDS;
    for (u32 at = LOCAL_ID; at < 256; at += GROUP_SIZE)
        table[at] = tables[at];
    BARRIER();

    GLOBAL const u32 *key = tables;
    u32 start = 0, len = 0, tag_len = 0;
    u64 iv = 0;
    if (has_work) {
        key += 256 + (u64)order[SECRET] * KEY_WORDS;
        start = order[START] + HEADER_LEN, len = order[CIPHERTEXT_LEN], tag_len = order[STATE] & 0xff;
        Block header = load_block(bytes, order[START]);
        iv = header.low;
        Block share = hash_share(bytes, order, key, header.high, lane);
        // In step, the first lane unmasks the tag, and the second the padding's length.
        Block stream = key_stream(table, key, iv, lane == 0 ? 1 : 2 + (len - 2) / 16);
        if (lane == 0)
            share = sum(sum(share, stream), load_block(bytes, start + len));
        if (lane == 1) {
            u32 at = (len - 2) % 16;
            u32 padding = bytes[start + len - 2] ^ (u8)((at < 8 ? stream.high : stream.low) >> (56 - at % 8 * 8));
            is_padding_possible[team] = padding <= len - 2;
        }
        shares[LOCAL_ID] = share;
    }
    BARRIER();

    if (has_work) {
        Block difference = block_of(0, 0, 0, 0);
        for (u32 other = 0; other < LANES; other++)
            difference = sum(difference, shares[team * LANES + other]);
        difference = first_bytes(difference, tag_len);
        if ((difference.high | difference.low) == 0 && is_padding_possible[team]) {
            for (u32 at = 16 * lane; at < len; at += 16 * LANES)
                add_to_bytes(bytes, start + at, start + (at + 16 < len ? at + 16 : len), key_stream(table, key, iv, 2 + at / 16));
            if (lane == 0)
                order[STATE] = DONE;
        }
    }
}
