#include <glob.h>
#include <linux/loop.h>
#include <mntent.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <sys/xattr.h>

/*
 * Disk images go on loop devices with high numbers. Those do not exist after the boot, so no
 * description names them, and no program writes to a mounted disk by accident.
 */
enum { FIRST_LOOP_DEVICE = 100, LOOP_DEVICES = 16 };

/* The file systems that the current program has mounted. */
static struct mounted {
	char path[16], source[32], kind[32];
	/* The options that every mount of this file system needs. Each ends in a comma. */
	char required[192];
	/* The descriptor of the root directory, and that of the loop device or of /dev/fuse. */
	int root, device;
	/* The descriptor of the memory file that is the disk. */
	int disk;
	/* The process that answers FUSE requests, or zero. */
	pid_t server;
} mounted[4];
static unsigned mount_count;

/* If this is set, the next mount of a disk first calls it with the disk's memory file. */
static void (*corrupt_before_mount)(int file);

/*
 * Takes the next free entry and creates its mount point. `kind` is the address of a name, which a
 * comma and the required options may follow.
 */
static struct mounted *new_mount(uint64_t kind, uint64_t options)
{
	struct mounted *it = mounted + mount_count;

	if (mount_count == 4 || !is_data(kind, 96) || !is_data(options, 512))
		return NULL;
	*it = (struct mounted){ .source = "none", .root = -1, .device = -1, .disk = -1 };
	sscanf((char *)kind, "%31[^,],%63s", it->kind, it->required);
	sprintf(it->path, "./mount%u", mount_count++);
	mkdir(it->path, 0777);
	return it;
}

static struct mounted *mount_with_root(uint64_t root)
{
	for (struct mounted *it = mounted; it < mounted + mount_count; it++)
		if (it->root >= 0 && it->root == (int)root)
			return it;
	return NULL;
}

/*
 * Mounts with the options at the address `options`. Many combinations of options are refused, and
 * the program's other calls would then be wasted. So it next tries without them, and then
 * read-only.
 */
static int mount_somehow(struct mounted *it, uint64_t options)
{
	char all[1024];

	if (corrupt_before_mount && it->disk >= 0) {
		ioctl(it->device, BLKFLSBUF);
		corrupt_before_mount(it->disk);
		ioctl(it->device, BLKFLSBUF);
		corrupt_before_mount = NULL;
		/* An ext superblock can ask for a panic at the first error, which is not a defect. */
		if (!strncmp(it->kind, "ext", 3))
			strcpy(it->required, "errors=continue,");
	}
	snprintf(all, sizeof(all), "%s%.511s", it->required, (char *)options);
	if (*(char *)options && !mount(it->source, it->path, it->kind, 0, all))
		return 0;
	if (!mount(it->source, it->path, it->kind, 0, it->required))
		return 0;
	return mount(it->source, it->path, it->kind, MS_RDONLY, it->required);
}

static long open_root(struct mounted *it)
{
	return it->root = open(it->path, O_RDONLY | O_DIRECTORY);
}

/*
 * Unpacks a disk image into a new memory file. The image starts with the disk's size in 4 bytes.
 * Each run that follows has an offset and a length of 4 bytes each, and then its bytes. If the top
 * bit of the length is set, the run has one byte, which is repeated. The rest of the disk is zero.
 */
static int unpack_image(const uint8_t *at, const uint8_t *end)
{
	int fd = memfd_create("disk", MFD_CLOEXEC);
	uint32_t size, run[2];
	char *disk;

	memcpy(&size, at, 4);
	if (ftruncate(fd, size) ||
	    (disk = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0)) == MAP_FAILED) {
		close(fd);
		return -1;
	}
	for (at += 4; end - at > 8;) {
		memcpy(run, at, 8);
		uint32_t length = run[1] & INT32_MAX, stored = run[1] >> 31 ? 1 : length;

		if (run[0] > size || length > size - run[0] || stored > (size_t)(end - at - 8))
			break;
		if (stored == length)
			memcpy(disk + run[0], at + 8, length);
		else
			memset(disk + run[0], at[8], length);
		at += 8 + stored;
	}
	munmap(disk, size);
	return fd;
}

/* Attaches a file to a free loop device, which becomes the source of the mount. */
static int attach_loop_device(struct mounted *it, int file)
{
	for (int number = FIRST_LOOP_DEVICE; number < FIRST_LOOP_DEVICE + LOOP_DEVICES; number++) {
		int fd;

		sprintf(it->source, "/dev/loop%d", number);
		if (access(it->source, F_OK) && (fd = open("/dev/loop-control", O_RDWR)) >= 0) {
			ioctl(fd, LOOP_CTL_ADD, number);
			close(fd);
		}
		fd = open(it->source, O_RDWR);
		if (!ioctl(fd, LOOP_SET_FD, file))
			return it->device = keep_open(fd);
		close(fd);
	}
	return -1;
}

/* Mounts the file system a[0] with the options a[1], from the image at a[2] of a[3] bytes. */
static long mount_disk(const uint64_t *a)
{
	struct mounted *it = a[3] >= 4 && is_data(a[2], a[3]) ? new_mount(a[0], a[1]) : NULL;

	if (!it)
		return refuse();
	it->disk = keep_open(unpack_image((uint8_t *)a[2], (uint8_t *)a[2] + a[3]));
	return attach_loop_device(it, it->disk) < 0 || mount_somehow(it, a[1]) ? -1 : open_root(it);
}

/* Mounts the file system a[0], which needs no device, with the options a[1]. */
static long mount_nodev(const uint64_t *a)
{
	struct mounted *it = new_mount(a[0], a[1]);

	if (!it)
		return refuse();
	return mount_somehow(it, a[1]) ? -1 : open_root(it);
}

static void create_file(int directory, const char *name, off_t size)
{
	int fd = openat(directory, name, O_WRONLY | O_CREAT, 0777);

	if (pwrite(fd, "data", 4, size - 4) == 4)
		fsetxattr(fd, "trusted.a", "a", 1, 0);
	close(fd);
}

/* Fills two lower layers with files of every type, a hard link and a whiteout. */
static void fill_layers(int layers)
{
	const char *directories[] = { "upper",	"work",	      "top",	       "top/dir",
				      "bottom", "bottom/dir", "bottom/dir/dir" };

	for (int i = 0; i < 7; i++)
		mkdirat(layers, directories[i], 0777);
	create_file(layers, "top/a", 20000);
	create_file(layers, "bottom/a", 4);
	create_file(layers, "bottom/b", 40);
	create_file(layers, "bottom/c", 4);
	create_file(layers, "bottom/dir/dir/a", 4);
	linkat(layers, "bottom/b", layers, "bottom/dir/a", 0);
	symlinkat("a", layers, "top/link");
	mknodat(layers, "top/dir/b", S_IFIFO | 0777, 0);
	mknodat(layers, "top/c", S_IFCHR, 0);
}

/*
 * Mounts the stacked file system a[0] with the options a[1], over layers on a new tmpfs. If a[2]
 * is not zero, there is no upper layer.
 */
static long mount_layers(const uint64_t *a)
{
	struct mounted *it = new_mount(a[0], a[1]);
	char path[16];
	int layers, length;

	if (!it)
		return refuse();
	sprintf(path, "./layers%u", mount_count - 1);
	mkdir(path, 0777);
	if (mount("none", path, "tmpfs", 0, "size=16m"))
		return -1;
	fill_layers(layers = open(path, O_RDONLY));
	close(layers);
	length = sprintf(it->required, "lowerdir=%s/top:%s/bottom,", path, path);
	if (!a[2])
		sprintf(it->required + length, "upperdir=%s/upper,workdir=%s/work,", path, path);
	return mount_somehow(it, a[1]) ? -1 : open_root(it);
}

/* Remounts the file system whose root is a[0] with the options a[1], read-only if a[2] is set. */
static long remount(const uint64_t *a)
{
	struct mounted *it = mount_with_root(a[0]);

	if (!it || !is_data(a[1], 512))
		return refuse();
	return mount(it->source, it->path, it->kind, MS_REMOUNT | (a[2] ? MS_RDONLY : 0),
		     (char *)a[1]);
}

/*
 * Closes all files, unmounts the file system whose root is a[0], and mounts it again with the
 * options a[1]. Later calls then read from the disk what earlier calls wrote. The root keeps its
 * descriptor's number.
 */
static long cycle_mount(const uint64_t *a)
{
	struct mounted *it = mount_with_root(a[0]);
	int result, root = a[0];

	if (!it || !is_data(a[1], 512))
		return refuse();
	for (int fd = 3; fd < 64; fd++)
		close(fd);
	result = umount2(it->path, 0);
	if (!result && mount_somehow(it, a[1]))
		return it->root = -1;
	if (open_root(it) >= 0 && it->root != root) {
		dup2(it->root, root);
		close(it->root);
		it->root = root;
	}
	return result;
}

/*
 * Reads eight of the files that the file system whose root is a[0] has in /sys/fs and /proc/fs,
 * starting with file number a[1]. If a[2] is not NULL, that text is also written to each.
 */
static long use_status_files(const uint64_t *a)
{
	struct mounted *it = mount_with_root(a[0]);
	glob_t found = { 0 };
	char text[4096];

	if (!it || (a[2] && !is_data(a[2], 32)))
		return refuse();
	sprintf(text, "/{sys,proc}/fs/%s/*/*", it->kind);
	if (glob(text, GLOB_BRACE, NULL, &found))
		return refuse();
	for (uint64_t i = 0; i < 8; i++) {
		const char *path = found.gl_pathv[(a[1] + i) % found.gl_pathc];
		int fd = open(path, O_RDONLY);

		if (read(fd, text, sizeof(text)) > 0 && a[2] && !strstr(path, "/debug/"))
			set_file(path, (char *)a[2]);
		close(fd);
	}
	globfree(&found);
	return 0;
}

/*
 * Works on a[1] entries of the directory a[0], whose names are a[2] bytes long. a[3] says whether
 * to create files, create directories, look them up, rename them or remove them.
 */
static long use_many_names(const uint64_t *a)
{
	int length = a[2] % 256, result = refuse();
	char name[256], other[256];

	for (unsigned i = 0; i < a[1] % 128; i++) {
		snprintf(name, sizeof(name), "%0*u", length, i);
		snprintf(other, sizeof(other), "%0*u", length, i + 128);
		if (a[3] == 0)
			result = mknodat(a[0], name, S_IFREG | 0777, 0);
		else if (a[3] == 1)
			result = mkdirat(a[0], name, 0777);
		else if (a[3] == 2)
			result = faccessat(a[0], name, F_OK, 0);
		else if (a[3] == 3)
			result = renameat(a[0], name, a[0], other);
		else if ((result = unlinkat(a[0], name, 0)))
			result = unlinkat(a[0], name, AT_REMOVEDIR);
	}
	return result;
}

/*
 * Writes a[1] pieces of a[2] bytes to the file a[0], one every a[3] bytes from the offset a[4].
 * The holes between them give the file many extents.
 */
static long write_pieces(const uint64_t *a)
{
	static char piece[16384] __attribute__((aligned(4096))) = "data";
	long result = refuse();

	for (uint64_t i = 0; i < a[1] % 128; i++)
		if ((result = pwrite(a[0], piece, a[2] % (sizeof(piece) + 1), a[4] + i * a[3])) < 0)
			break;
	return result;
}

/*
 * Maps a[2] pages of the file a[0] from the offset a[1]. In a[3], bit 0 makes the mapping private,
 * bit 1 writes to each page, and bit 2 syncs the pages. A system call does the writing, because a
 * plain store past the end of the file would raise SIGBUS.
 */
static long use_mapping(const uint64_t *a)
{
	size_t size = a[2] % 64 * 4096;
	char *map = mmap(NULL, size, a[3] & 2 ? PROT_READ | PROT_WRITE : PROT_READ,
			 (a[3] & 1 ? MAP_PRIVATE : MAP_SHARED) | MAP_POPULATE, a[0], a[1]);

	if (map == MAP_FAILED)
		return -1;
	for (size_t at = 0; a[3] & 2 && at < size; at += 4096)
		syscall(SYS_getcwd, map + at, 256);
	if (a[3] & 4)
		msync(map, size, MS_SYNC);
	return munmap(map, size);
}

/*
 * Opens the file a[1] of the directory a[0] by its file handle, as an NFS server does. It uses the
 * flags a[2]. If a[3] is set, unused dentries are dropped first, so that the file system must read
 * the inode again.
 */
static long open_by_handle(const uint64_t *a)
{
	uint32_t handle[2 + 32] = { 128 };
	int mount_id;

	if (name_to_handle_at(a[0], (char *)a[1], (void *)handle, &mount_id, 0))
		return -1;
	if (a[3])
		set_file("/proc/sys/vm/drop_caches", "2");
	return open_by_handle_at(a[0], (void *)handle, a[2]);
}

/* Unmounts everything under the working directory, which is where programs mount. */
static void remove_mounts(void)
{
	FILE *table = setmntent("/proc/self/mounts", "r");
	char directory[256];
	struct mntent *entry;
	size_t length = getcwd(directory, sizeof(directory)) ? strlen(directory) : 0;

	for (unsigned i = 0; i < mount_count; i++)
		umount2(mounted[i].path, MNT_DETACH);
	while (table && length > 1 && (entry = getmntent(table)))
		if (!strncmp(entry->mnt_dir, directory, length) && entry->mnt_dir[length] == '/')
			umount2(entry->mnt_dir, MNT_DETACH);
	if (table)
		endmntent(table);
	while (mount_count) {
		struct mounted *it = &mounted[--mount_count];

		if (it->server <= 0)
			ioctl(it->device, LOOP_CLR_FD);
		else if (!kill(it->server, SIGKILL))
			TEMP_FAILURE_RETRY(waitpid(it->server, NULL, 0));
		close(it->device);
		close(it->disk);
	}
	corrupt_before_mount = NULL;
}
