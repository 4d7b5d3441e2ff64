#include <endian.h>

/* One change to a disk. corrupt_disk() says what the numbers mean. */
static struct edit {
	uint64_t sector, word, operation, value;
} edits[16];
static unsigned edit_count;

enum { SECTOR_SIZE = 512, SECTOR_WORDS = 128, MOST_SECTORS = 2048, BLOCK_BYTES = 4096 };

/*
 * Finds the sectors of a disk that hold metadata, and returns how many there are. Sectors whose
 * zero words are in the same places count once. That leaves out most of a journal, the file data
 * and the backup copies, so an edit seldom lands where the kernel does not look.
 */
static unsigned find_metadata(int file, uint32_t *sectors)
{
	static uint64_t shapes[MOST_SECTORS];
	static uint32_t page[BLOCK_BYTES / 4];
	unsigned count = 0, known;

	for (off_t at = 0; (at = lseek(file, at, SEEK_DATA)) >= 0; at += BLOCK_BYTES) {
		ssize_t size = pread(file, page, BLOCK_BYTES, at);

		for (ssize_t i = 0; i < size / SECTOR_SIZE && count < MOST_SECTORS; i++) {
			uint64_t shape = 0;

			for (int word = 0; word < SECTOR_WORDS; word++)
				if (page[i * SECTOR_WORDS + word])
					shape = shape * 1000003 + word + 1;
			for (known = 0; known < count && shapes[known] != shape;)
				known++;
			if (shape && known == count) {
				shapes[count] = shape;
				sectors[count++] = at / SECTOR_SIZE + i;
			}
		}
	}
	return count;
}

/* Changes one word of a sector. Mostly it is a word that is not zero. */
static void edit_sector(uint32_t *words, const struct edit *edit)
{
	uint32_t value = edit->value, *word;
	uint8_t used[SECTOR_WORDS], *byte;
	unsigned count = 0;

	for (int i = 0; i < SECTOR_WORDS; i++)
		if (words[i])
			used[count++] = i;
	if (!count)
		return;
	word = words + (used[edit->word / 16 % count] + (edit->word / 4 % 4 == 3)) % SECTOR_WORDS;
	byte = (uint8_t *)word + edit->word % 4;
	switch (edit->operation % 8) {
	case 0:
		*byte = value;
		break;
	case 1:
		*byte ^= 1 << value % 8;
		break;
	case 2:
		/* The first byte that is not zero is often the low end of a count or an index. */
		for (byte = (uint8_t *)word; *word && !*byte;)
			byte++;
		*byte += value % 2 ? 1 + value / 2 % 8 : -1 - value / 2 % 8;
		break;
	case 3:
		memcpy((uint8_t *)word + (edit->word & 2), &value, 2);
		break;
	case 4:
		*word = value;
		break;
	case 5:
		*word = htobe32(value);
		break;
	case 6:
		*word = 0;
		break;
	default:
		*word = words[used[value % count]];
	}
}

static uint32_t crc32c(const uint8_t *at, size_t size)
{
	static uint32_t table[256];
	uint32_t crc = ~0u;

	for (uint32_t i = table[255] ? 256 : 0; i < 256; i++) {
		table[i] = i;
		for (int bit = 0; bit < 8; bit++)
			table[i] = table[i] >> 1 ^ (table[i] & 1 ? 0x82f63b78 : 0);
	}
	while (size--)
		crc = crc >> 8 ^ table[(crc ^ *at++) & 0xff];
	return crc;
}

/*
 * The CRC of a block whose checksum is at the offset `field`. A checksum in the last word covers
 * what is before it. One at the start covers what follows 32 bytes that are reserved for it. Any
 * other covers the whole block, in which the checksum counts as zero.
 */
static uint32_t block_crc(uint8_t *block, size_t size, size_t field)
{
	uint32_t *stored = (uint32_t *)(block + field), kept = *stored, crc;

	*stored = 0;
	crc = field ? crc32c(block, field == size - 4 ? field : size) : crc32c(block + 32, size - 32);
	*stored = kept;
	return crc;
}

/* If the block had a valid CRC32C before its edit, makes that checksum valid again. */
static void repair_crc(uint8_t *before, uint8_t *after, size_t size)
{
	for (size_t field = 0; field < size; field = field == 320 ? size - 4 : field + 4) {
		uint32_t stored = *(uint32_t *)(before + field), inverted;

		/* Few checksums have a zero half, and most other fields have one. */
		if (!(stored >> 16) || !(uint16_t)stored)
			continue;
		inverted = stored ^ block_crc(before, size, field);
		if (inverted == 0 || inverted == ~0u)
			*(uint32_t *)(after + field) = block_crc(after, size, field) ^ inverted;
	}
}

/* Computes the two checksums in a descriptor tag of ECMA-167, which UDF uses, and stores them. */
static void seal_tag(uint8_t *block, size_t size)
{
	size_t end = 16 + (block[10] | block[11] << 8);
	uint16_t crc = 0;

	for (size_t i = 16; i < end && i < size; i++) {
		crc ^= block[i] << 8;
		for (int bit = 0; bit < 8; bit++)
			crc = crc << 1 ^ (crc & 0x8000 ? 0x1021 : 0);
	}
	memcpy(block + 8, &crc, 2);
	block[4] = 0;
	for (int i = 0; i < 16; i++)
		block[4] += i == 4 ? 0 : block[i];
}

static void repair_tag(const uint8_t *before, uint8_t *after, size_t size)
{
	uint8_t sealed[BLOCK_BYTES];

	seal_tag(memcpy(sealed, before, size), size);
	if ((before[8] || before[9]) && !memcmp(sealed, before, 16))
		seal_tag(after, size);
}

static void apply_edits(int file)
{
	static uint32_t sectors[MOST_SECTORS], before[BLOCK_BYTES / 4], after[BLOCK_BYTES / 4];
	unsigned count = find_metadata(file, sectors);

	for (struct edit *edit = edits; count && edit < edits + edit_count; edit++) {
		off_t at = (off_t)sectors[edit->sector % count] * SECTOR_SIZE, inside = at % BLOCK_BYTES;
		ssize_t length = pread(file, before, BLOCK_BYTES, at - inside);

		memcpy(after, before, BLOCK_BYTES);
		edit_sector(after + inside / 4, edit);
		for (size_t size = SECTOR_SIZE; size <= BLOCK_BYTES; size *= 2) {
			size_t start = inside - inside % size;

			repair_crc((uint8_t *)before + start, (uint8_t *)after + start, size);
			repair_tag((uint8_t *)before + start, (uint8_t *)after + start, size);
		}
		if (pwrite(file, after, length, at - inside) < 0)
			break;
	}
}

/*
 * Corrupts the disk of the next mount. a[0] chooses a sector of its metadata, a[1] a word in that
 * sector, a[2] the kind of change, and a[3] the new value.
 */
static long corrupt_disk(const uint64_t *a)
{
	edit_count = corrupt_before_mount ? edit_count : 0;
	if (edit_count == 16)
		return refuse();
	edits[edit_count++] = (struct edit){ a[0], a[1], a[2], a[3] };
	corrupt_before_mount = apply_edits;
	return 0;
}
