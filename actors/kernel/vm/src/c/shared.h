/*
 * The executor: the guest's /init, which runs the host's scripts under KCOV. protocol.rs is the
 * host's side. image.rs concatenates these C files and defines the constants that they lack.
 *
 * Scripts run in one long-lived worker process, because a fork per script is thirty times slower.
 * PID 1 replaces the worker if it dies, and a watcher process interrupts it if a call blocks.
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

/* State in shared memory, which survives the death of a worker. */
static struct {
	/* The id of the unanswered request, and how many bytes of its reply are written. */
	volatile uint64_t pending, used;
	volatile pid_t worker;
	/* A counter that is odd during a call that the watcher may interrupt. */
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

/* Reserves `size` more bytes of the reply. Returns NULL if the reply is full. */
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
