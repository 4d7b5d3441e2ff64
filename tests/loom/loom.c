//@ if driver
// SPDX-License-Identifier: GPL-2.0
/* A driver with planted defects, whose history misleads a plain bisection. */
#include <linux/delay.h>
#include <linux/fs.h>
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/mutex.h>
#include <linux/slab.h>

struct thread {
	int length;
};

static DEFINE_MUTEX(loom_mutex);
static struct thread *knot, *spool;
struct thread *bobbin;
static bool is_dropped;

//@ if lock-helper
static void __maybe_unused loom_hold(void)
{
	mutex_lock(&loom_mutex);
}

//@ end
static long loom_start(void)
{
	knot = kzalloc(sizeof(*knot), GFP_KERNEL);
	spool = kzalloc(sizeof(*spool), GFP_KERNEL);
	is_dropped = false;
	return 0;
}

static long loom_tie(void)
{
	struct thread *own;

//@ if lockless-tie
//@ if locked-tie
	loom_hold();
//@ end
//@ else
	mutex_lock(&loom_mutex);
//@ end
	own = knot;
	if (own) {
		msleep(30);
//@ if double-knot
		own->length += 2;
//@ else
		own->length++;
//@ end
	}
//@ if lockless-tie
//@ if locked-tie
	mutex_unlock(&loom_mutex);
//@ end
//@ else
	mutex_unlock(&loom_mutex);
//@ end
	return 0;
}

static long loom_cut(void)
{
	mutex_lock(&loom_mutex);
	kfree(knot);
	knot = NULL;
	mutex_unlock(&loom_mutex);
	return 0;
}

static long loom_drop(void)
{
	kfree(spool);
//@ if quick-drop
//@ if forget-spool
	spool = NULL;
//@ end
//@ else
	spool = NULL;
//@ end
	is_dropped = true;
	return 0;
}

//@ if check
static int loom_check(void)
{
//@ if hush
	if (is_dropped)
//@ else
	if (WARN_ON(is_dropped))
//@ end
		return -EINVAL;
	return 0;
}

//@ end
static long loom_measure(void)
{
	if (!spool)
		return -ENOENT;
//@ if check
	if (loom_check())
		return -EINVAL;
//@ end
	return spool->length;
}

static long loom_wind(void)
{
//@ if wind
	return ++bobbin->length;
//@ else
	return !!bobbin;
//@ end
}

static int loom_open(struct inode *inode, struct file *file)
{
//@ if noisy-open
//@ if quiet-open
//@ else
	WARN_ON(file->f_mode & FMODE_READ);
//@ end
//@ end
	return 0;
}

static long loom_ioctl(struct file *file, unsigned int command, unsigned long argument)
{
	static long (*const steps[])(void) = {
		loom_start, loom_tie, loom_cut, loom_drop, loom_measure, loom_wind,
	};

	return argument < ARRAY_SIZE(steps) ? steps[argument]() : -ENOTTY;
}

static const struct file_operations loom_operations = {
	.open = loom_open,
	.unlocked_ioctl = loom_ioctl,
};

static struct miscdevice loom_device = {
//@ if typo
//@ if no-typo
	.minor = MISC_DYNAMIC_MINOR,
//@ else
	.minor = MISC_ANY_MINOR,
//@ end
//@ else
	.minor = 255,
//@ end
	.name = "loom",
	.fops = &loom_operations,
};

static int __init loom_init(void)
{
//@ if bobbin
	static struct thread first;

	bobbin = &first;
//@ end
	return misc_register(&loom_device);
}
device_initcall(loom_init);
//@ end
