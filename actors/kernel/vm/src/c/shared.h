/*
 * The guest's /init, which runs the host's scripts under KCOV; protocol.rs is the other side.
 * image.rs joins its files and defines the constants that they lack.
 *
 * Scripts run in one long-lived worker, since a fork for each is thirty times slower. PID 1
 * replaces a worker that dies, and a watcher wakes one that is waiting for nothing.
 */
#include <ftw.h>
#include <glob.h>
#include <linux/kcov.h>
#include <semaphore.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>

#define PORT_FD 200
#define REPLY_SIZE (8 << 20)

/* What outlives a worker. */
static struct {
	/* The request that has no answer yet, and how much of that answer is written. */
	volatile uint64_t pending, used;
	volatile pid_t worker;
	/* Odd during a call that may be interrupted. */
	volatile unsigned calls;
	volatile int is_running, has_answered;
	sem_t has_work;
	char reply[16 + REPLY_SIZE];
} *shared;

static void fail(const char *what)
{
	fprintf(stderr, "executor: %s: %s\n", what, strerror(errno));
	exit(1);
}

/* Room for `size` more bytes of the answer, if there is any. */
static char *extend(size_t size)
{
	if (shared->used + size > REPLY_SIZE)
		return NULL;
	shared->used += size;
	return shared->reply + 16 + shared->used - size;
}

static void answer(void)
{
	uint64_t head[2] = { shared->pending, shared->used };
	char *end = shared->reply + 16 + shared->used;

	memcpy(shared->reply, head, sizeof(head));
	for (char *at = shared->reply; at < end;) {
		ssize_t count = write(PORT_FD, at, end - at);

		if (count > 0)
			at += count;
		else if (errno != EINTR)
			fail("write the host's port");
	}
	shared->pending = shared->used = 0;
	shared->has_answered = 1;
}

static void move(int fd, int to, const char *what)
{
	if (fd < 0 || dup3(fd, to, O_CLOEXEC) < 0)
		fail(what);
	close(fd);
}

static uint64_t microseconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

/* Keeps this thread to the CPUs from `first` to `last`, if the guest has any of them. */
static void pin(int first, int last)
{
	cpu_set_t cpus;

	CPU_ZERO(&cpus);
	while (first <= last)
		CPU_SET(first++, &cpus);
	sched_setaffinity(0, sizeof(cpus), &cpus);
}
