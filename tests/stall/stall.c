// SPDX-License-Identifier: GPL-2.0
/* A driver with one planted defect: a command that never returns and prints nothing. */
#include <linux/fs.h>
#include <linux/miscdevice.h>
#include <linux/module.h>

#define STALL_ASK _IO('s', 1)
#define STALL_WAIT _IO('s', 2)

static long stall_ioctl(struct file *file, unsigned int command, unsigned long argument)
{
	switch (command) {
	case STALL_ASK:
		return 0;
	case STALL_WAIT:
		while (argument == 0x57a11)
			cpu_relax();
		return 0;
	}
	return -ENOTTY;
}

static const struct file_operations stall_operations = {
	.unlocked_ioctl = stall_ioctl,
};

static struct miscdevice stall_device = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = "stall",
	.fops = &stall_operations,
};
builtin_misc_device(stall_device);
