/* The guest's processes, and the requests that are not scripts. */
enum request { PING, SPAWN, RUN, LIST, PUT, MODULE_SYMBOLS, GET, REMOVE };

/* How long the worker's CPU must be idle during a call before the call is interrupted. */
#define IDLE_US 1500

static uint64_t request[1 << 22];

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

static int append(const char *text, size_t size)
{
	char *out = extend(size);

	return out && memcpy(out, text, size);
}

static int list_file(const char *path, const struct stat *file, int kind, struct FTW *place)
{
	(void)file;
	if (kind == FTW_D && place->level == 1 && !strncmp(path, "/proc/", 6) && atoi(path + 6))
		return FTW_SKIP_SUBTREE;
	return kind != FTW_F || append(path, strlen(path) + 1) ? FTW_CONTINUE : FTW_STOP;
}

/* Replies with the paths of the files in /dev, /proc and /sys, apart from /proc/PID. */
static void list(void)
{
	const char *roots[] = { "/dev", "/proc", "/sys" };

	for (int i = 0; i < 3; i++)
		nftw(roots[i], list_file, 32, FTW_PHYS | FTW_ACTIONRETVAL);
}

static void module_symbols(void)
{
	FILE *symbols = fopen("/proc/kallsyms", "r");
	char line[1024];

	while (symbols && fgets(line, sizeof(line), symbols))
		if (strchr(line, '['))
			append(line, strlen(line));
	if (symbols)
		fclose(symbols);
}

/* Appends to a file. `words` holds the data's size, a 256-byte path, and then the data. */
static void put(const uint64_t *words)
{
	int fd = open((char *)(words + 1), O_WRONLY | O_CREAT | O_APPEND, 0755);
	sigset_t all, usual;

	/* The timer would interrupt a slow write, such as the one that makes kmemleak scan. */
	sigfillset(&all);
	sigprocmask(SIG_BLOCK, &all, &usual);
	if (write(fd, words + 33, words[0]) == (ssize_t)words[0])
		append("1", 1);
	sigprocmask(SIG_SETMASK, &usual, NULL);
	close(fd);
}

/* Replies with as much of a file as fits. */
static void get(const char *path)
{
	int fd = open(path, O_RDONLY);
	char piece[4096];
	ssize_t count;

	do
		count = read(fd, piece, sizeof(piece));
	while (count > 0 ? append(piece, count) : count < 0 && errno == EINTR);
	close(fd);
}

/* Runs /reproducer. A child process waits for it and replies, so the worker still answers pings. */
static void spawn(void)
{
	uint64_t head[2] = { shared->pending, 0 };

	shared->pending = 0;
	if (fork())
		return;
	/* A reproducer that signals its process group must not hit the worker. */
	setsid();
	pin(0, 63);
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

static void work(void)
{
	struct sigaction action = { .sa_handler = interrupt };
	struct itimerval timer = { { 0, INTERRUPT_US }, { 0, INTERRUPT_US } };
	int null = open("/dev/null", O_RDWR);
	pid_t self = shared->worker = getpid();

	open_kcov(threads);
	enable_kcov(threads);
	open_background();
	/* Without MAP_FIXED, memory that is in use is an error and not silently replaced. */
	map(DATA, DATA_SIZE + MAPS_SIZE, 0);
	/* A program's standard output must not be mistaken for kernel console output. */
	for (int fd = 0; fd < 3; fd++)
		dup2(null, fd);
	close(null);
	signal(SIGPIPE, SIG_IGN);
	sigaction(SIGUSR1, &action, NULL);
	/* The timer interrupts a blocked call when the CPU is too busy for the watcher to run. */
	sigaction(SIGALRM, &action, NULL);
	setitimer(ITIMER_REAL, &timer, NULL);
	for (;;) {
		receive();
		shared->pending = request[0];
		switch (request[1]) {
		case SPAWN:
			spawn();
			continue;
		case RUN:
			shared->is_running = 1;
			sem_post(&shared->has_work);
			run(request + 3, request + 3 + request[2]);
			/* A script may have forked, and only the original worker may reply. */
			if (getpid() != self)
				_exit(0);
			shared->is_running = 0;
			break;
		case LIST:
			list();
			break;
		case PUT:
			put(request + 3);
			break;
		case MODULE_SYMBOLS:
			module_symbols();
			break;
		case GET:
			get((char *)(request + 3));
			break;
		case REMOVE:
			unlink((char *)(request + 3));
			break;
		}
		answer();
	}
}

/*
 * The watcher, which interrupts blocked calls. It runs with SCHED_IDLE on the worker's CPU, so it
 * gets the CPU only while the worker sleeps.
 */
static void watch(void)
{
	sched_setscheduler(0, SCHED_IDLE, &(struct sched_param){ 0 });
	for (;;) {
		uint64_t since = 0, last = 0;
		unsigned calls = 0;

		sem_wait(&shared->has_work);
		for (; shared->is_running; sched_yield()) {
			uint64_t now = microseconds();

			if (calls != shared->calls || now - last > IDLE_US / 3) {
				calls = shared->calls;
				since = now;
			} else if (calls % 2 && now - since > IDLE_US) {
				syscall(SYS_tgkill, shared->worker, shared->worker, SIGUSR1);
				since = now;
			}
			last = now;
		}
	}
}

static void attach(const char *type, const char *path)
{
	mkdir(path, 0755);
	mount(type, path, type, 0, NULL);
}

static void load_modules(void)
{
	glob_t found = { 0 };

	glob("/*.ko", 0, NULL, &found);
	/*
	 * A module may depend on a later one, so loading is repeated. Errors are ignored: a target
	 * that fails to load shows up as having no coverage.
	 */
	for (size_t round = 0; round < found.gl_pathc; round++)
		for (size_t i = 0; i < found.gl_pathc; i++) {
			int fd = open(found.gl_pathv[i], O_RDONLY);

			syscall(SYS_finit_module, fd, "", 0);
			close(fd);
		}
}

static void raise_loopback(void)
{
	struct ifreq loopback = { .ifr_name = "lo", .ifr_flags = IFF_UP | IFF_LOOPBACK };
	int fd = socket(AF_INET, SOCK_DGRAM, 0);

	ioctl(fd, SIOCSIFFLAGS, &loopback);
	close(fd);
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
	load_modules();
	raise_loopback();
	/* Set this only after boot, so that a boot warning does not make the kernel untestable. */
	if (!set_file("/proc/sys/kernel/panic_on_warn", "1"))
		fail("set /proc/sys/kernel/panic_on_warn, which needs CONFIG_PROC_SYSCTL");
	/* Only the image for syz-manager has /login, which takes over from here. */
	execl("/login", "login", NULL);
	for (int tries = 0; (fd = open("/dev/vport0p1", O_RDWR)) < 0 && tries < 2000; tries++)
		usleep(10000);
	move(fd, PORT_FD, "open the host's port");
	shared = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	sem_init(&shared->has_work, 1, 0);
	pin(0, 0);
	if (fork() == 0)
		watch();
	for (;;) {
		pid_t worker = fork();

		if (worker == 0)
			work();
		while (wait(NULL) != worker)
			;
		shared->is_running = shared->calls = 0;
		if (shared->pending)
			answer();
		else if (!shared->has_answered)
			exit(1);
	}
}
