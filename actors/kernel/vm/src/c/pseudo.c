/* Pseudo-syscalls (syz_*). Each takes an array of six arguments, and returns -1 on failure. */

static int is_data(uint64_t address, uint64_t size)
{
	return address >= DATA && size <= DATA_SIZE && address - DATA <= DATA_SIZE + MAPS_SIZE - size;
}

static long refuse(void)
{
	errno = EINVAL;
	return -1;
}

/*
 * Opens a device. Either a[0] is a path in which each # stands for a digit of a[1], or a[0] is 0xb
 * (block) or 0xc (char), and a[1] and a[2] are the major and minor numbers.
 */
static long open_device(const uint64_t *a)
{
	uint64_t number = a[1];
	char path[256];

	if (a[0] == 0xb || a[0] == 0xc) {
		sprintf(path, "/dev/%s/%d:%d", a[0] == 0xb ? "block" : "char", (uint8_t)a[1],
			(uint8_t)a[2]);
		return open(path, O_RDWR);
	}
	if (!is_data(a[0], sizeof(path)))
		return refuse();
	snprintf(path, sizeof(path), "%s", (char *)a[0]);
	for (char *digit = path; (digit = strchr(digit, '#')); number /= 10)
		*digit = '0' + number % 10;
	return open(path, a[2] & ~O_CREAT);
}

static long open_own_proc_file(const uint64_t *a)
{
	char path[256];
	int fd;

	if (!is_data(a[1], sizeof(path)))
		return refuse();
	snprintf(path, sizeof(path), "/proc/self/%.200s", (char *)a[1]);
	fd = open(path, O_RDWR);
	return fd < 0 ? open(path, O_RDONLY) : fd;
}

/* Returns the id of the generic netlink family whose name is at a[0]. */
static long netlink_family(const uint64_t *a)
{
	/* The ids are cached: they do not change, and a lookup takes longer than most programs. */
	static struct { char name[GENL_NAMSIZ]; long family; } known[16];
	char name[GENL_NAMSIZ] = "";
	int at = 0;

	if (!is_data(a[0], sizeof(name)))
		return refuse();
	snprintf(name, sizeof(name), "%.15s", (char *)a[0]);
	while (at < 15 && known[at].family > 0 && strcmp(known[at].name, name))
		at++;
	if (known[at].family <= 0 || strcmp(known[at].name, name)) {
		memcpy(known[at].name, name, sizeof(name));
		known[at].family = family_named(name);
	}
	return known[at].family;
}
