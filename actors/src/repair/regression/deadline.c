
/* Appended to a reproducer, to kill it and its children after SECONDS. */
#include <signal.h>
#include <unistd.h>

static void abaci_end(int signal)
{
	kill(0, SIGKILL);
}

__attribute__((constructor)) static void abaci_begin(void)
{
	signal(SIGALRM, abaci_end);
	alarm(SECONDS);
}
