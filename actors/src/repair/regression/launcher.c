/* Runs ARGUMENTS in /test, and writes its output and exit status to files. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

int main(void)
{
	char *arguments[] = { ARGUMENTS NULL };
	int output = creat("/test.output", 0600), status;

	if (fork() == 0) {
		dup2(output, 1);
		dup2(output, 2);
		if (chdir("/test") == 0)
			execv(arguments[0], arguments);
		perror(arguments[0]);
		_exit(127);
	}
	wait(&status);
	dprintf(creat("/test.status", 0600), "%d",
		WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
	return 0;
}
