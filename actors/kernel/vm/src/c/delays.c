#include <time.h>

static uint64_t microseconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

/*
 * Keeps the CPU busy for up to `most` microseconds. The time differs from one use to the next, so
 * that two racing calls meet at another point each time.
 */
static void delay(uint64_t most)
{
	uint64_t now = most ? microseconds() : 0;
	uint64_t end = now + (now * 0x9e3779b97f4a7c15 >> 40) % (most + 1);

	while (most && microseconds() < end)
		;
}

/* Pins this thread to the CPUs from `first` to `last`, if the guest has any of them. */
static void pin(int first, int last)
{
	cpu_set_t cpus;

	CPU_ZERO(&cpus);
	while (first <= last)
		CPU_SET(first++, &cpus);
	sched_setaffinity(0, sizeof(cpus), &cpus);
}
