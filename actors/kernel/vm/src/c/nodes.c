#include <dirent.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

/*
 * Opens, with the flags a[2], minor a[1] of the device that /proc/devices lists under the name
 * a[0]. A driver that registers only a major number has no node in /dev, so one is made.
 */
static long open_by_major(const uint64_t *a)
{
	FILE *devices = is_data(a[0], 64) ? fopen("/proc/devices", "re") : NULL;
	char line[128], name[64], path[128] = "";
	mode_t kind = S_IFCHR;
	unsigned major, minor = a[1];

	while (devices && !*path && fgets(line, sizeof(line), devices)) {
		if (line[0] == 'B')
			kind = S_IFBLK;
		if (sscanf(line, "%u %63s", &major, name) == 2 && !strncmp(name, (char *)a[0], 64)) {
			sprintf(path, "/dev/node-%o-%u-%u", kind, major, minor);
			mknod(path, kind | 0600, makedev(major, minor));
		}
	}
	if (devices)
		fclose(devices);
	return open(path, a[2]);
}

/*
 * Opens entry number a[1] of the directory a[0], for writing too if the entry allows that. Only
 * directories count if a[2] is set, and only other entries if it is not. This reaches the files
 * that the kernel names itself, as in binderfs and configfs.
 */
static long open_entry(const uint64_t *a)
{
	struct dirent **entries;
	int all = scandirat(a[0], ".", &entries, NULL, alphasort), count = 0, fd = refuse();

	for (int i = 0; i < all; i++)
		if (entries[i]->d_name[0] != '.' && (entries[i]->d_type == DT_DIR) == !!a[2])
			entries[count++] = entries[i];
		else
			free(entries[i]);
	for (int mode = O_RDWR; count && fd < 0 && mode >= O_RDONLY; mode--)
		fd = openat(a[0], entries[a[1] % count]->d_name, mode | O_NONBLOCK);
	while (count)
		free(entries[--count]);
	if (all >= 0)
		free(entries);
	return fd;
}
