/* Writes `text` to a file, and returns whether that succeeded. */
static int set_file(const char *path, const char *text)
{
	int fd = open(path, O_WRONLY), is_set = fd >= 0 && write(fd, text, strlen(text)) >= 0;

	if (fd >= 0)
		close(fd);
	return is_set;
}

/* Makes this thread's nth allocation from now fail. Zero turns fault injection off. */
static void fail_nth(long n)
{
	static int fd = -1;
	char text[24];

	if (fd < 0) {
		set_file("/sys/kernel/debug/failslab/ignore-gfp-wait", "N");
		set_file("/sys/kernel/debug/failslab/verbose", "0");
		set_file("/sys/kernel/debug/fail_page_alloc/ignore-gfp-wait", "N");
		set_file("/sys/kernel/debug/fail_page_alloc/min-order", "0");
		set_file("/sys/kernel/debug/fail_page_alloc/verbose", "0");
		int low = open("/proc/thread-self/fail-nth", O_WRONLY);

		fd = fcntl(low, F_DUPFD, 220);
		close(low);
	}
	if (write(fd, text, sprintf(text, "%ld", n)) < 0)
		errno = 0;
}
