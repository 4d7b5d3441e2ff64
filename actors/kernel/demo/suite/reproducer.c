#include <fcntl.h>
#include <sys/ioctl.h>
//@ if race
#include <pthread.h>
//@ end

enum { ADD = 1, REMOVE, SELECT, PEEK, TALLY, MEAN, NOTE, WEIGH, QUEUE, ARCHIVE, MOVE, DIGEST };

static int fd;

static int call(int command, unsigned slot, unsigned value)
{
	unsigned request[] = { slot, value };

	return ioctl(fd, _IOW(0xba, command, request), request);
}

//@ if race
static void *rival(void *unused)
{
	for (;;)
		call(DIGEST, 0, 0);
}

//@ end
int main(void)
{
	fd = open("/dev/xx", O_RDWR);
//@ if race
	pthread_create(&(pthread_t){ 0 }, 0, rival, 0);
//@ end
	STEPS
	return 0;
}
