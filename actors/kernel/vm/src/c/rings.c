/* Indices into struct io_uring_params, viewed as an array of 32-bit words. */
enum { SQ_ENTRIES, CQ_ENTRIES, SETUP_FLAGS, SQ_TAIL = 11, SQ_ARRAY = 16, CQ_HEAD = 20, CQ_TAIL,
       CQ_FIRST = 25, PARAMETER_WORDS = 30 };

static struct ring {
	long fd;
	char *rings, *requests;
	size_t rings_size, request_size, result_size;
	uint32_t parameters[PARAMETER_WORDS];
} rings[8];
static unsigned ring_count;

static struct ring *ring_at(uint64_t address)
{
	for (unsigned i = 0; i < ring_count; i++)
		if ((uint64_t)rings[i].rings == address)
			return &rings[i];
	return NULL;
}

static uint32_t *ring_word(struct ring *ring, int parameter)
{
	return (uint32_t *)(ring->rings + ring->parameters[parameter]);
}

/*
 * Sets up and maps an io_uring. Stores the address of its rings at a[2], and of its SQEs at a[3].
 */
static long ring_setup(const uint64_t *a)
{
	struct ring ring;
	uint32_t *given = ring.parameters;
	size_t array_end;
	long fd;

	if (ring_count == 8 || !is_data(a[1], sizeof(ring.parameters)) || !is_data(a[2], 8) ||
	    !is_data(a[3], 8))
		return refuse();
	if ((ring.fd = fd = syscall(425, a[0], a[1])) < 0)
		return -1;
	memcpy(given, (void *)a[1], sizeof(ring.parameters));
	ring.request_size = given[SETUP_FLAGS] & 1 << 10 ? 128 : 64;
	ring.result_size = given[SETUP_FLAGS] & 1 << 11 ? 32 : 16;
	ring.rings_size = given[CQ_FIRST] + given[CQ_ENTRIES] * ring.result_size;
	if (given[SETUP_FLAGS] & 1 << 16)
		given[SQ_ARRAY] = 0;
	array_end = given[SQ_ARRAY] + 4 * (size_t)given[SQ_ENTRIES];
	if (given[SQ_ARRAY] && array_end > ring.rings_size)
		ring.rings_size = array_end;
	ring.rings = mmap(NULL, ring.rings_size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (ring.rings == MAP_FAILED)
		return fd;
	ring.requests = mmap(NULL, given[SQ_ENTRIES] * ring.request_size, PROT_READ | PROT_WRITE,
			     MAP_SHARED, fd, 0x10000000);
	if (ring.requests == MAP_FAILED) {
		munmap(ring.rings, ring.rings_size);
		return fd;
	}
	memcpy((void *)a[2], &ring.rings, 8);
	memcpy((void *)a[3], &ring.requests, 8);
	rings[ring_count++] = ring;
	return fd;
}

/* Queues the SQE at a[2]. The kernel takes it at the next io_uring_enter. */
static long ring_submit(const uint64_t *a)
{
	struct ring *ring = ring_at(a[0]);
	uint32_t tail, at;

	if (!ring || !is_data(a[2], 128))
		return refuse();
	tail = *ring_word(ring, SQ_TAIL);
	at = tail % ring->parameters[SQ_ENTRIES];
	memcpy(ring->requests + at * ring->request_size, (void *)a[2], ring->request_size);
	if (ring->parameters[SQ_ARRAY])
		ring_word(ring, SQ_ARRAY)[at] = at;
	__atomic_store_n(ring_word(ring, SQ_TAIL), tail + 1, __ATOMIC_RELEASE);
	return 0;
}

/*
 * Queues the a[2] SQEs at a[1] on the ring whose descriptor is a[0], submits them, and runs the
 * completions that are ready. The kernel stops at a bad request, so the rest is submitted again.
 */
static long ring_run(const uint64_t *a)
{
	struct ring *ring = rings;
	long result = refuse();

	while (ring < rings + ring_count && ring->fd != (int)a[0])
		ring++;
	for (uint64_t done = 0, queued = 0; ring < rings + ring_count && done < a[2] % 17;) {
		while (queued < a[2] % 17 && queued - done < ring->parameters[SQ_ENTRIES])
			ring_submit((uint64_t[]){ (uint64_t)ring->rings, 0, a[1] + 64 * queued++ });
		/* The flags are IORING_ENTER_GETEVENTS and IORING_ENTER_SQ_WAKEUP. */
		if ((result = syscall(426, ring->fd, queued - done, 0, 3, 0, 0)) <= 0)
			break;
		done += result;
	}
	return result;
}

static void *run_and_exit(void *arguments)
{
	return (void *)ring_run(arguments);
}

/* Like ring_run(), in a thread that then exits. The kernel cancels that thread's requests. */
static long ring_run_in_thread(const uint64_t *a)
{
	pthread_t thread;
	void *result;

	if (pthread_create(&thread, NULL, run_and_exit, (void *)a) || pthread_join(thread, &result))
		return -1;
	return (long)result < 0 ? refuse() : 0;
}

/* Consumes the oldest CQE and returns its result, which may be a descriptor. */
static long ring_complete(const uint64_t *a)
{
	struct ring *ring = ring_at(a[0]);
	uint32_t head;
	int32_t result;

	if (!ring || (head = *ring_word(ring, CQ_HEAD)) == *ring_word(ring, CQ_TAIL))
		return refuse();
	memcpy(&result,
	       (char *)ring_word(ring, CQ_FIRST) +
		       head % ring->parameters[CQ_ENTRIES] * ring->result_size + 8, 4);
	__atomic_store_n(ring_word(ring, CQ_HEAD), head + 1, __ATOMIC_RELEASE);
	return result < 3 ? refuse() : result;
}

/* Newer syzkaller descriptions pass the ring's parameters as an extra argument. */
static long ring_setup_5(const uint64_t *a)
{
	return ring_setup((uint64_t[]){ a[0], a[1], a[3], a[4] });
}

static long ring_submit_4(const uint64_t *a)
{
	return ring_submit(a + 1);
}

static long ring_complete_2(const uint64_t *a)
{
	return ring_complete(a + 1);
}

static long copy_at_offset(const uint64_t *a)
{
	struct ring *ring = ring_at(a[0]);
	int fits = ring ? a[1] < ring->rings_size && a[4] <= ring->rings_size - a[1] :
			  is_data(a[0] + a[1], a[4]);

	if (!fits || !is_data(a[2] + a[3], a[4]))
		return refuse();
	memmove((char *)a[0] + a[1], (char *)a[2] + a[3], a[4]);
	return 0;
}

static void unmap_rings(void)
{
	while (ring_count) {
		struct ring *ring = &rings[--ring_count];

		munmap(ring->rings, ring->rings_size);
		munmap(ring->requests, ring->parameters[SQ_ENTRIES] * ring->request_size);
	}
}
