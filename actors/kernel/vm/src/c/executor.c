/* Runs scripts: their stores, their calls, and the "racer" threads that make concurrent calls. */
#define KCOV_WORDS (1 << 16)
#define MOST_BYTES_PER_CALL (48 << 10)
#define RACERS 2
#define BACKGROUND_BLOCKS 16381
/* How long a racer thread's call may run after its script ends, before it is interrupted. */
#define RACER_GRACE_US 2000

enum operation { ZERO, INTEGER, BYTES, CALL, LOAD, BEGIN, END };
enum collect { NOTHING, BLOCKS, COMPARISONS, RESULTS };

/* The body of a CALL operation, as the host sends it after the operation code. */
struct call {
	uint64_t number, result, operands[12];
	uint32_t index, repeats, fail_nth;
	uint8_t races, may_sleep;
	uint16_t delay_us;
};

static struct thread {
	pthread_t id;
	int kcov_fd, mode, error;
	uint64_t *kcov, count, time, arguments[6];
	long result;
	const struct call *call;
	sem_t has_call;
	volatile enum { IDLE, GIVEN, CALLING, DONE } state;
} threads[1 + RACERS];

/* The kernel's list of blocks that ran outside the calls, or NULL. See kbuild/src/background.h. */
static volatile struct {
	uint32_t epoch, with_tasks, count, blocks[BACKGROUND_BLOCKS];
} *background;

static uint64_t slots[SLOTS];
static enum collect collect;
/* Set once a script has made its last call, so that the racers stop repeating theirs. */
static volatile int is_ending;
/* One more than the highest descriptor that the script is known to have opened. */
static long descriptors;
/* The memory of the call that is being made. */
static const uint64_t *memory;
static uint64_t memory_size;

static void open_kcov(struct thread *thread)
{
	thread->kcov_fd = PORT_FD + 1 + (thread - threads);
	thread->mode = -1;
	move(open("/sys/kernel/debug/kcov", O_RDWR), thread->kcov_fd, "open KCOV");
	if (ioctl(thread->kcov_fd, KCOV_INIT_TRACE, (unsigned long)KCOV_WORDS))
		fail("set up KCOV");
	thread->kcov =
		mmap(NULL, KCOV_WORDS * 8, PROT_READ | PROT_WRITE, MAP_SHARED, thread->kcov_fd, 0);
	if (thread->kcov == MAP_FAILED)
		fail("map KCOV");
}

static void open_background(void)
{
	int fd = open("/sys/kernel/debug/abaci_background", O_RDWR);
	void *list = mmap(NULL, sizeof(*background), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	background = list == MAP_FAILED ? NULL : list;
	close(fd);
}

static void watch_background(int with_tasks)
{
	static uint32_t epoch;

	if (!background || collect != BLOCKS)
		return;
	background->count = 0;
	background->with_tasks = with_tasks;
	background->epoch = ++epoch;
}

/* Adds the background blocks seen since watch_background() to the reply for call `index`. */
static void report_background(uint32_t index, uint32_t cleanup_time)
{
	uint32_t count, *out;

	if (!background || !background->epoch)
		return;
	background->epoch = 0;
	count = background->count;
	if (!(count || cleanup_time) || count > BACKGROUND_BLOCKS ||
	    !(out = (uint32_t *)extend(16 + 4 * count)))
		return;
	memcpy(out, (uint32_t[]){ index, IN_BACKGROUND, cleanup_time, 4 * count }, 16);
	memcpy(out + 4, (void *)background->blocks, 4 * count);
}

static void enable_kcov(struct thread *thread)
{
	int mode = collect == COMPARISONS ? KCOV_TRACE_CMP : KCOV_TRACE_PC;

	if (mode == thread->mode)
		return;
	ioctl(thread->kcov_fd, KCOV_DISABLE, 0);
	/* Failure is not fatal in comparison mode: such a kernel just reports no comparisons. */
	if (ioctl(thread->kcov_fd, KCOV_ENABLE, mode) && mode == KCOV_TRACE_PC)
		fail("enable KCOV");
	thread->mode = mode;
}

static void invoke(struct thread *thread)
{
	static long (*const pseudo[])(const uint64_t *) = { PSEUDO_CALLS };
	const struct call *call = thread->call;
	const uint64_t *a = thread->arguments;
	uint64_t since = microseconds();

	for (uint32_t time = 0; time <= call->repeats; time++) {
		if (time && is_ending)
			break;
		delay(call->delay_us);
		__atomic_store_n(thread->kcov, 0, __ATOMIC_RELAXED);
		thread->result = call->number >= FIRST_PSEUDO ?
					 pseudo[call->number - FIRST_PSEUDO](a) :
					 syscall(call->number, a[0], a[1], a[2], a[3], a[4], a[5]);
		thread->count = __atomic_load_n(thread->kcov, __ATOMIC_RELAXED);
		thread->error = thread->result == -1 ? errno : 0;
		if (thread->error == EINTR)
			break;
	}
	thread->time = microseconds() - since;
}

static void keep(uint64_t slot, long value)
{
	if (slot < SLOTS)
		slots[slot] = value;
	if (slot < SLOTS && value >= descriptors && value < PORT_FD)
		descriptors = value + 1;
}

/*
 * Closes the script's descriptors. Old kernels take a lock for each number in the range, so the
 * full range is closed only after every 64th script.
 */
static void close_descriptors(void)
{
	static unsigned scripts;
	long last = ++scripts % 64 && descriptors + 2 < PORT_FD ? descriptors + 2 : PORT_FD - 1;

	/* 436 is close_range, which came with Linux 5.9. */
	if (syscall(436, 3, last, 0))
		for (int fd = 3; fd <= last; fd++)
			close(fd);
}

static uint32_t digest(uint64_t sum)
{
	for (uint64_t i = 0; i < memory_size / 8; i++)
		sum = (sum ^ sum >> 32) * 0x9e3779b97f4a7c15 + memory[i];
	return sum * 0x9e3779b97f4a7c15 >> 32;
}

/* Adds a finished call's errno, duration and KCOV data to the reply. */
static void report(struct thread *thread)
{
	size_t size = collect == COMPARISONS ? 28 : 4;
	uint64_t count = collect == NOTHING ? 0 : thread->count;
	size_t extra = collect == RESULTS ? 4 : 0;
	/* File systems and the BPF verifier run far more blocks than most code, so all are kept. */
	int keeps_all = collect == BLOCKS && (mount_count || thread->call->number == SYS_bpf);
	uint32_t *out;

	if (count > MOST_BYTES_PER_CALL / size && !keeps_all)
		count = MOST_BYTES_PER_CALL / size;
	if (thread->result != -1)
		keep(thread->call->result, thread->result);
	if (!(out = (uint32_t *)extend(16 + count * size + extra)))
		return;
	*out++ = thread->call->index;
	*out++ = thread->error;
	*out++ = thread->time;
	*out++ = count * size + extra;
	if (extra)
		out[count] = digest(thread->result);
	if (collect == COMPARISONS)
		for (uint64_t i = 0; i < count; i++)
			memcpy(out + 7 * i, &thread->kcov[1 + 4 * i], 28);
	else
		for (uint64_t i = 0; i < count; i++)
			out[i] = thread->kcov[1 + i];
}

static void *race(void *argument)
{
	struct thread *thread = argument;
	sigset_t timer;

	sigemptyset(&timer);
	sigaddset(&timer, SIGALRM);
	pthread_sigmask(SIG_BLOCK, &timer, NULL);
	pin(1, 63);
	for (;;) {
		if (sem_wait(&thread->has_call))
			continue;
		enable_kcov(thread);
		thread->state = CALLING;
		invoke(thread);
		__atomic_store_n(&thread->state, DONE, __ATOMIC_RELEASE);
	}
	return NULL;
}

/* Returns an idle racer thread, or the worker's own thread if all racers are busy. */
static struct thread *racer(void)
{
	for (struct thread *thread = threads + 1; thread <= threads + RACERS; thread++) {
		if (!thread->kcov) {
			open_kcov(thread);
			sem_init(&thread->has_call, 0, 0);
			if (pthread_create(&thread->id, NULL, race, thread))
				fail("start a thread");
		}
		if (thread->state == IDLE)
			return thread;
	}
	return threads;
}

static void finish_races(void)
{
	is_ending = 1;
	for (struct thread *thread = threads + 1; thread <= threads + RACERS; thread++) {
		if (thread->state == IDLE)
			continue;
		for (uint64_t since = microseconds();
		     __atomic_load_n(&thread->state, __ATOMIC_ACQUIRE) != DONE; sched_yield())
			if (microseconds() - since > RACER_GRACE_US) {
				pthread_kill(thread->id, SIGUSR1);
				since = microseconds();
			}
		report(thread);
		thread->state = IDLE;
	}
	is_ending = 0;
}

static uint64_t operand(const uint64_t *words)
{
	return words[0] ? slots[words[1] % SLOTS] : words[1];
}

/* Makes a call, or hands it to a racer. Returns whether it is known to have succeeded. */
static int start(const struct call *call)
{
	struct thread *thread = call->races ? racer() : threads;

	thread->call = call;
	for (int i = 0; i < 6; i++)
		thread->arguments[i] = operand(call->operands + 2 * i);
	if (thread != threads) {
		thread->state = GIVEN;
		sem_post(&thread->has_call);
		/* Wait until the racer begins its call, so that the next call overlaps it. */
		while (thread->state == GIVEN)
			sched_yield();
		return 0;
	}
	/* Much of FUSE and io_uring runs in other tasks: the server, and the ring's own threads. */
	watch_background((mount_count && mounted[0].server) || ring_count);
	if (call->fail_nth)
		fail_nth(call->fail_nth);
	shared->calls += !call->may_sleep;
	invoke(thread);
	shared->calls += !call->may_sleep;
	if (call->fail_nth)
		fail_nth(0);
	report(thread);
	report_background(call->index, 0);
	return thread->result != -1;
}

static void map(uint64_t address, size_t size, int flags)
{
	if (mmap((void *)address, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags,
		 -1, 0) != (void *)address)
		fail("map memory");
}

static void call_each(void (*const *functions)(void), uint64_t bits)
{
	sigset_t all, usual;

	if (!bits)
		return;
	/* Block signals, so that the timer does not interrupt these functions. */
	sigfillset(&all);
	sigprocmask(SIG_BLOCK, &all, &usual);
	for (; bits; bits >>= 1, functions++)
		if (bits & 1)
			(*functions)();
	sigprocmask(SIG_SETMASK, &usual, NULL);
}

/*
 * Sets up the world (the test environment) that has the given parts. The setup is slow, so the
 * world is kept for as long as scripts ask for the same parts.
 */
static void enter_world(uint64_t parts)
{
	static void (*const makers[])(void) = { WORLD_MAKERS };
	int *held[] = { &own_namespace, &peer_namespace, &tap_fd, &senders[0], &senders[1],
			&deleters[0], &deleters[1], &deleters[2] };
	static uint64_t current;

	if (parts == current)
		return;
	setns(first_namespace, CLONE_NEWNET);
	for (size_t i = 0; i < sizeof(held) / sizeof(held[0]); i++) {
		close(*held[i]);
		*held[i] = -1;
	}
	call_each(makers, current = parts);
}

static void run(const uint64_t *at, const uint64_t *end)
{
	static void (*const resets[])(void) = { WORLD_RESETS };
	int succeeded = 0, captures = 0;
	uint32_t last_call = -1;
	uint64_t value, since;

	while (at < end) {
		switch (*at++) {
		case BEGIN:
			collect = at[0];
			enable_kcov(threads);
			/*
			 * A crash report names its task, which tells the host the crashed script.
			 */
			prctl(PR_SET_NAME, at + 1);
			memset(slots, 0xff, sizeof(slots));
			descriptors = 3;
			last_call = -1;
			enter_world(at[3]);
			if ((captures = at[4]))
				start_capture();
			at += 5;
			break;
		case ZERO:
			memory = memset((void *)at[0], 0, at[1]);
			memory_size = at[1];
			at += 2;
			break;
		case INTEGER:
			value = operand(at + 2);
			memcpy((void *)at[0], &value, at[1]);
			at += 4;
			break;
		case BYTES:
			memcpy((void *)at[0], at + 2, at[1]);
			at += 2 + (at[1] + 7) / 8;
			break;
		case CALL:
			succeeded = start((const struct call *)at);
			last_call = ((const struct call *)at)->index;
			memory_size = 0;
			at += sizeof(struct call) / 8;
			break;
		case LOAD:
			if (succeeded) {
				value = 0;
				memcpy(&value, (void *)at[0], at[1]);
				keep(at[2], value);
			}
			at += 3;
			break;
		case END:
			finish_races();
			since = microseconds();
			/* The cleanup also runs the target's code, so record its coverage. */
			if (last_call != (uint32_t)-1)
				watch_background(1);
			unmap_rings();
			if (at[0])
				map(DATA + DATA_SIZE, MAPS_SIZE, MAP_FIXED);
			close_descriptors();
			if (captures)
				stop_capture();
			call_each(resets, at[1]);
			report_background(last_call, microseconds() - since);
			at += 2;
			break;
		default:
			exit(1);
		}
	}
}
