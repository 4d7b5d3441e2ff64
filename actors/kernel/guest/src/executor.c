/*
 * The guest's /init. It runs the host's scripts under KCOV; protocol.rs is the other side.
 *
 * Scripts run in one long-lived worker, since a fork for each is thirty times slower. PID 1 only
 * replaces a worker that dies.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <linux/kcov.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

/* DATA, DATA_SIZE, SLOTS and INTERRUPT_US come from the command line. */
#define PORT_FD 200
#define KCOV_FD 201
#define KCOV_WORDS (1 << 16)
#define MOST_BYTES_PER_CALL (48 << 10)

enum request { PING, SPAWN, RUN, RUN_BLOCKS, RUN_COMPARISONS, LIST };
enum operation { ZERO, INTEGER, BYTES, CALL, LOAD };

static uint64_t request[1 << 19], slots[SLOTS], *kcov;
static char reply[4 << 20];
/* Shared with PID 1, which answers for a worker that dies. */
static volatile uint64_t *pending;

static void fail(const char *what)
{
	fprintf(stderr, "executor: %s: %s\n", what, strerror(errno));
	exit(1);
}

static void receive(void)
{
	size_t have = 0;

	while (have < 24 || have < 24 + request[2] * 8) {
		ssize_t count = read(PORT_FD, (char *)request + have, sizeof(request) - have);

		if (count > 0)
			have += count;
		else if (count == 0)
			usleep(1000);
		else if (errno != EINTR)
			fail("read the host's port");
	}
}

static void answer(char *end)
{
	uint64_t head[2] = { *pending, end - reply - 16 };

	memcpy(reply, head, sizeof(head));
	*pending = 0;
	for (char *at = reply; at < end;) {
		ssize_t count = write(PORT_FD, at, end - at);

		if (count > 0)
			at += count;
		else if (errno != EINTR)
			fail("write the host's port");
	}
}

static uint64_t operand(const uint64_t *words)
{
	return words[0] ? slots[words[1] % SLOTS] : words[1];
}

/* Appends a call's error and the first `count` entries of the KCOV buffer. */
static char *report(char *out, enum request kind, int error, uint64_t count)
{
	size_t size = kind == RUN_COMPARISONS ? 28 : 4;
	uint32_t head[2] = { error, 0 };

	if (count > MOST_BYTES_PER_CALL / size)
		count = MOST_BYTES_PER_CALL / size;
	if (kind == RUN || out + 2 * MOST_BYTES_PER_CALL > reply + sizeof(reply))
		count = 0;
	head[1] = count * size;
	out = mempcpy(out, head, sizeof(head));
	if (kind == RUN_COMPARISONS)
		for (uint64_t i = 0; i < count; i++)
			out = mempcpy(out, &kcov[1 + 4 * i], 28);
	else
		for (uint64_t i = 0; i < count; i++)
			out = mempcpy(out, &kcov[1 + i], 4);
	return out;
}

static char *run(enum request kind, const uint64_t *at, const uint64_t *end, char *out)
{
	static int tracing = -1;
	int mode = kind == RUN_COMPARISONS ? KCOV_TRACE_CMP : KCOV_TRACE_PC;
	uint64_t value, count;
	long result = -1;

	if (mode != tracing) {
		ioctl(KCOV_FD, KCOV_DISABLE, 0);
		/* A kernel without comparisons then reports none. */
		if (ioctl(KCOV_FD, KCOV_ENABLE, mode) && mode == KCOV_TRACE_PC)
			fail("enable KCOV");
		tracing = mode;
	}
	memset(slots, 0xff, sizeof(slots));
	while (at < end) {
		switch (at[0]) {
		case ZERO:
			memset((void *)at[1], 0, at[2]);
			at += 3;
			break;
		case INTEGER:
			value = operand(at + 3);
			memcpy((void *)at[1], &value, at[2]);
			at += 5;
			break;
		case BYTES:
			memcpy((void *)at[1], at + 3, at[2]);
			at += 3 + (at[2] + 7) / 8;
			break;
		case CALL:
			__atomic_store_n(kcov, 0, __ATOMIC_RELAXED);
			result = syscall(at[1], operand(at + 3), operand(at + 5), operand(at + 7),
					 operand(at + 9), operand(at + 11), operand(at + 13));
			count = __atomic_load_n(kcov, __ATOMIC_RELAXED);
			out = report(out, kind, result == -1 ? errno : 0, count);
			if (result != -1 && at[2] < SLOTS)
				slots[at[2]] = result;
			at += 15;
			break;
		case LOAD:
			if (result != -1) {
				slots[at[3] % SLOTS] = 0;
				memcpy(&slots[at[3] % SLOTS], (void *)at[1], at[2]);
			}
			at += 4;
			break;
		default:
			exit(1);
		}
	}
	/* 436 is close_range, which came with Linux 5.9. */
	if (syscall(436, 3, PORT_FD - 1, 0))
		for (int fd = 3; fd < 64; fd++)
			close(fd);
	return out;
}

static char *listed;

static int list_file(const char *path, const struct stat *file, int kind, struct FTW *place)
{
	(void)file;
	if (kind == FTW_D && place->level == 1 && !strncmp(path, "/proc/", 6) && atoi(path + 6))
		return FTW_SKIP_SUBTREE;
	if (listed + strlen(path) >= reply + sizeof(reply))
		return FTW_STOP;
	if (kind == FTW_F)
		listed = stpcpy(listed, path) + 1;
	return FTW_CONTINUE;
}

/* Appends the path of each file that the kernel offers, other than those of processes. */
static char *list(char *out)
{
	const char *roots[] = { "/dev", "/proc", "/sys" };

	listed = out;
	for (int i = 0; i < 3; i++)
		nftw(roots[i], list_file, 32, FTW_PHYS | FTW_ACTIONRETVAL);
	return listed;
}

/* A child waits for the reproducer and then answers, so that the worker can still be pinged. */
static void spawn(void)
{
	uint64_t head[2] = { *pending, 0 };

	*pending = 0;
	if (fork())
		return;
	/* A reproducer that signals its process group must not hit the worker. */
	setsid();
	if (vfork() == 0) {
		execl("/reproducer", "reproducer", NULL);
		_exit(127);
	}
	wait(NULL);
	_exit(write(PORT_FD, head, sizeof(head)) < 0);
}

static void interrupt(int signal)
{
	(void)signal;
}

static void move(int fd, int to, const char *what)
{
	if (fd < 0 || dup3(fd, to, O_CLOEXEC) < 0)
		fail(what);
	close(fd);
}

static void work(void)
{
	struct sigaction action = { .sa_handler = interrupt };
	struct itimerval timer = { { 0, INTERRUPT_US }, { 0, INTERRUPT_US } };
	int null = open("/dev/null", O_RDWR);

	move(open("/sys/kernel/debug/kcov", O_RDWR), KCOV_FD, "open KCOV");
	if (ioctl(KCOV_FD, KCOV_INIT_TRACE, (unsigned long)KCOV_WORDS))
		fail("set up KCOV");
	kcov = mmap(NULL, KCOV_WORDS * 8, PROT_READ | PROT_WRITE, MAP_SHARED, KCOV_FD, 0);
	/* Without MAP_FIXED, memory that is in use is an error and not silently replaced. */
	if (kcov == MAP_FAILED || mmap((void *)DATA, DATA_SIZE, PROT_READ | PROT_WRITE,
				       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != (void *)DATA)
		fail("map memory");
	/* What a program writes to its standard files must not pass for the kernel's words. */
	for (int fd = 0; fd < 3; fd++)
		dup2(null, fd);
	close(null);
	signal(SIGPIPE, SIG_IGN);
	/* The timer ends a call that blocks, so that the next can run. */
	sigaction(SIGALRM, &action, NULL);
	setitimer(ITIMER_REAL, &timer, NULL);
	for (;;) {
		char *end = reply + 16;

		receive();
		*pending = request[0];
		if (request[1] == SPAWN) {
			spawn();
			continue;
		}
		if (request[1] == LIST)
			end = list(end);
		else if (request[1] != PING)
			end = run(request[1], request + 3, request + 3 + request[2], end);
		answer(end);
	}
}

static void attach(const char *type, const char *path)
{
	mkdir(path, 0755);
	mount(type, path, type, 0, NULL);
}

int main(void)
{
	int fd = -1;

	attach("devtmpfs", "/dev");
	attach("proc", "/proc");
	attach("sysfs", "/sys");
	attach("debugfs", "/sys/kernel/debug");
	attach("tmpfs", "/tmp");
	if (chdir("/tmp"))
		fail("enter /tmp");
	/* Only now, so that a warning during the boot does not make the kernel untestable. */
	fd = open("/proc/sys/kernel/panic_on_warn", O_WRONLY);
	if (fd >= 0 && (write(fd, "1", 1) < 0 || close(fd)))
		fail("set panic_on_warn");
	for (int tries = 0; (fd = open("/dev/vport0p1", O_RDWR)) < 0 && tries < 2000; tries++)
		usleep(10000);
	move(fd, PORT_FD, "open the host's port");
	pending = mmap(NULL, 8, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	for (;;) {
		pid_t worker = fork();

		if (worker == 0)
			work();
		while (wait(NULL) != worker)
			;
		if (!*pending)
			exit(1);
		answer(reply + 16);
	}
}
