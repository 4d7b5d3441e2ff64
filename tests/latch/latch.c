// SPDX-License-Identifier: GPL-2.0
/* A module with two planted defects. One needs a failed allocation, and the other two threads. */
#include <linux/delay.h>
#include <linux/fs.h>
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/slab.h>

#define LATCH_SET _IO('l', 1)
#define LATCH_LIFT _IO('l', 2)

static int latch_set(struct file *file, unsigned long value)
{
	unsigned long *held = kmalloc(sizeof(*held), GFP_KERNEL);

	*held = value;
	if (cmpxchg(&file->private_data, NULL, held))
		kfree(held);
	return 0;
}

static int latch_lift(struct file *file)
{
	unsigned long *held = READ_ONCE(file->private_data);

	if (!held)
		return -ENOENT;
	udelay(500);
	WRITE_ONCE(file->private_data, NULL);
	kfree(held);
	return 0;
}

static long latch_ioctl(struct file *file, unsigned int command, unsigned long argument)
{
	switch (command) {
	case LATCH_SET:
		return latch_set(file, argument);
	case LATCH_LIFT:
		return latch_lift(file);
	}
	return -ENOTTY;
}

static int latch_open(struct inode *inode, struct file *file)
{
	file->private_data = NULL;
	return 0;
}

static int latch_release(struct inode *inode, struct file *file)
{
	kfree(file->private_data);
	return 0;
}

static const struct file_operations latch_operations = {
	.owner = THIS_MODULE,
	.open = latch_open,
	.release = latch_release,
	.unlocked_ioctl = latch_ioctl,
};

static struct miscdevice latch_device = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = KBUILD_MODNAME,
	.fops = &latch_operations,
};
module_misc_device(latch_device);
MODULE_LICENSE("GPL");
