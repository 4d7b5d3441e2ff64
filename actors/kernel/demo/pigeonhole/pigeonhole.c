//@ if driver
// SPDX-License-Identifier: GPL-2.0
/*
 * Pigeonhole: boxes of short letters, private to each open file.
 *
 * This driver exists to demonstrate ABACI and has defects on purpose.
 */
#include <linux/fs.h>
#include <linux/idr.h>
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/pigeonhole.h>
#include <linux/slab.h>
#include <linux/uaccess.h>

#define PH_FIRST_BOX	1000
//@ if more-boxes
#define PH_MAX_BOXES	64
//@ else
#define PH_MAX_BOXES	16
//@ end
#define PH_MAX_CAPACITY	32
//@ if longer-letters
#define PH_MAX_LETTER	256
//@ else
#define PH_MAX_LETTER	128
//@ end

struct ph_letter {
	struct list_head node;
	u32 len;
	u8 data[];
};

struct ph_box {
	struct list_head letters;
	u32 count;
	u32 capacity;
	u32 flags;
//@ if cache-target
	struct ph_box *target;
//@ else
//@ if forward
	u32 target;
//@ end
//@ end
//@ if label
	char *label;
//@ end
//@ if seal
	bool sealed;
//@ end
//@ if meter
	u32 tariff;
	u32 metered;
//@ end
};

struct ph_office {
	struct mutex lock;
	struct idr boxes;
};

static long ph_create(struct ph_office *office, void __user *argp)
{
	struct ph_create req;
	struct ph_box *box;
	int id;

	if (copy_from_user(&req, argp, sizeof(req)))
		return -EFAULT;
	if (!req.capacity || req.capacity > PH_MAX_CAPACITY)
		return -EINVAL;
//@ if check-flags
	if (req.flags & ~PH_BOX_LIFO)
		return -EINVAL;
//@ end

//@ if account
	box = kzalloc(sizeof(*box), GFP_KERNEL_ACCOUNT);
//@ else
	box = kzalloc(sizeof(*box), GFP_KERNEL);
//@ end
	if (!box)
		return -ENOMEM;
	INIT_LIST_HEAD(&box->letters);
	box->capacity = req.capacity;
	box->flags = req.flags;

	id = idr_alloc(&office->boxes, box, PH_FIRST_BOX,
		       PH_FIRST_BOX + PH_MAX_BOXES, GFP_KERNEL);
	if (id < 0) {
		kfree(box);
		return id;
	}
	req.box = id;
	return copy_to_user(argp, &req, sizeof(req)) ? -EFAULT : 0;
}

static void ph_free_box(struct ph_box *box)
{
	struct ph_letter *letter, *next;

	list_for_each_entry_safe(letter, next, &box->letters, node)
//@ if wipe
		kfree_sensitive(letter);
//@ else
		kfree(letter);
//@ end
//@ if label
	kfree(box->label);
//@ end
	kfree(box);
}

static long ph_destroy(struct ph_office *office, u32 __user *argp)
{
//@ if drop-forwards
	struct ph_box *box, *other;
//@ else
	struct ph_box *box;
//@ end
	u32 id;

	if (get_user(id, argp))
		return -EFAULT;
	box = idr_remove(&office->boxes, id);
	if (!box)
		return -ENOENT;
//@ if drop-forwards
	idr_for_each_entry(&office->boxes, other, id)
		if (other->target == box)
			other->target = NULL;
//@ end
	ph_free_box(box);
	return 0;
}

static long ph_post(struct ph_office *office, void __user *argp)
{
	struct ph_letter *letter;
	struct ph_letter_io req;
	struct ph_box *box;

	if (copy_from_user(&req, argp, sizeof(req)))
		return -EFAULT;
	if (req.len > PH_MAX_LETTER)
//@ if emsgsize
		return -EMSGSIZE;
//@ else
		return -EINVAL;
//@ end
	box = idr_find(&office->boxes, req.box);
//@ if cache-target
	if (box && box->target)
		box = box->target;
//@ else
//@ if forward
	if (box && box->target)
		box = idr_find(&office->boxes, box->target);
//@ end
//@ end
	if (!box)
		return -ENOENT;
	if (box->count == box->capacity)
		return -ENOSPC;
//@ if seal
	if (box->sealed)
		return -EPERM;
//@ end

	letter = kmalloc(struct_size(letter, data, req.len), GFP_KERNEL);
	if (!letter)
		return -ENOMEM;
	if (copy_from_user(letter->data, u64_to_user_ptr(req.data), req.len)) {
		kfree(letter);
		return -EFAULT;
	}
	letter->len = req.len;
	if (box->flags & PH_BOX_LIFO)
		list_add(&letter->node, &box->letters);
	else
		list_add_tail(&letter->node, &box->letters);
	box->count++;
//@ if meter
	box->metered += req.len;
//@ end
	return 0;
}

static long ph_take(struct ph_office *office, void __user *argp)
{
	struct ph_letter *letter;
	struct ph_letter_io req;
	struct ph_box *box;
	u32 len;

	if (copy_from_user(&req, argp, sizeof(req)))
		return -EFAULT;
	box = idr_find(&office->boxes, req.box);
	if (!box)
		return -ENOENT;
	letter = list_first_entry_or_null(&box->letters, struct ph_letter, node);
	if (!letter)
//@ if eagain
		return -EAGAIN;
//@ else
		return -ENODATA;
//@ end

	len = min(req.len, letter->len);
	if (copy_to_user(u64_to_user_ptr(req.data), letter->data, len))
		return -EFAULT;
	list_del(&letter->node);
	box->count--;
	kfree(letter);
	return len;
}

//@ if stat
static long ph_stat(struct ph_office *office, void __user *argp)
{
	struct ph_letter *letter;
	struct ph_stat req;
	struct ph_box *box;

	if (copy_from_user(&req, argp, sizeof(req)))
		return -EFAULT;
	box = idr_find(&office->boxes, req.box);
	if (!box)
		return -ENOENT;
	req.letters = box->count;
	req.bytes = 0;
	list_for_each_entry(letter, &box->letters, node)
		req.bytes += letter->len;
	return copy_to_user(argp, &req, sizeof(req)) ? -EFAULT : 0;
}

//@ end
//@ if forward
static long ph_forward(struct ph_office *office, void __user *argp)
{
	struct ph_box *from, *to;
	struct ph_forward req;

	if (copy_from_user(&req, argp, sizeof(req)))
		return -EFAULT;
	from = idr_find(&office->boxes, req.from);
	to = idr_find(&office->boxes, req.to);
	if (!from || !to)
		return -ENOENT;
//@ if no-self-forward
	if (from == to)
		return -ELOOP;
//@ end

//@ if cache-target
	from->target = to;
//@ else
	from->target = req.to;
//@ end
	return 0;
}

//@ end
//@ if label
static long ph_set_label(struct ph_office *office, void __user *argp)
{
	struct ph_label req;
	struct ph_box *box;
	char *label;

	if (copy_from_user(&req, argp, sizeof(req)))
		return -EFAULT;
	box = idr_find(&office->boxes, req.box);
	if (!box)
		return -ENOENT;
	req.text[PH_LABEL_MAX - 1] = '\0';

//@ if trim-label
	label = kstrdup(req.text, GFP_KERNEL);
	if (!label)
		return -ENOMEM;
//@ else
	label = kmalloc(2 * PH_LABEL_MAX, GFP_KERNEL);
	if (!label)
		return -ENOMEM;
	strscpy(label, req.text, PH_LABEL_MAX);
//@ end
	kfree(box->label);
	box->label = label;
	return 0;
}

//@ end
//@ if seal
static long ph_seal(struct ph_office *office, u32 __user *argp)
{
	struct ph_box *box;
	u32 id;

	if (get_user(id, argp))
		return -EFAULT;
	box = idr_find(&office->boxes, id);
	if (!box)
		return -ENOENT;
	if (box->sealed)
		return -EALREADY;

	/* A sealed box's label ends in a star. */
	if (box->label) {
//@ if format-star
		char *label = kasprintf(GFP_KERNEL, "%s*", box->label);

		if (!label)
			return -ENOMEM;
		kfree(box->label);
		box->label = label;
//@ else
		size_t len = strlen(box->label);

		box->label[len] = '*';
		box->label[len + 1] = '\0';
//@ end
	}
	box->sealed = true;
	return 0;
}

//@ end
//@ if meter
static long ph_set_tariff(struct ph_office *office, void __user *argp)
{
	struct ph_meter req;
	struct ph_box *box;

	if (copy_from_user(&req, argp, sizeof(req)))
		return -EFAULT;
	box = idr_find(&office->boxes, req.box);
	if (!box)
		return -ENOENT;
	box->tariff = req.tariff;
//@ if restart-meter
	box->metered = 0;
//@ end
	return 0;
}

static long ph_read_meter(struct ph_office *office, void __user *argp)
{
	struct ph_meter req;
	struct ph_box *box;

	if (copy_from_user(&req, argp, sizeof(req)))
		return -EFAULT;
	box = idr_find(&office->boxes, req.box);
	if (!box)
		return -ENOENT;
	req.tariff = box->tariff;
	req.charge = box->metered * box->tariff;
//@ if bulk-tariff
	/* The bulk tariff charges for the mean letter. */
	if (box->tariff == 0x62756c6b && box->metered)
		req.charge = box->metered / box->count;
//@ end
	return copy_to_user(argp, &req, sizeof(req)) ? -EFAULT : 0;
}

//@ end
static long ph_dispatch(struct ph_office *office, unsigned int cmd,
			void __user *argp)
{
	switch (cmd) {
	case PH_CREATE:
		return ph_create(office, argp);
	case PH_DESTROY:
		return ph_destroy(office, argp);
	case PH_POST:
		return ph_post(office, argp);
	case PH_TAKE:
		return ph_take(office, argp);
//@ if stat
	case PH_STAT:
		return ph_stat(office, argp);
//@ end
//@ if forward
	case PH_FORWARD:
		return ph_forward(office, argp);
//@ end
//@ if label
	case PH_SET_LABEL:
		return ph_set_label(office, argp);
//@ end
//@ if seal
	case PH_SEAL:
		return ph_seal(office, argp);
//@ end
//@ if meter
	case PH_SET_TARIFF:
		return ph_set_tariff(office, argp);
	case PH_READ_METER:
		return ph_read_meter(office, argp);
//@ end
	}
	return -ENOTTY;
}

static long ph_ioctl(struct file *file, unsigned int cmd, unsigned long arg)
{
	struct ph_office *office = file->private_data;
	long ret;

//@ if killable
	if (mutex_lock_killable(&office->lock))
		return -EINTR;
//@ else
	mutex_lock(&office->lock);
//@ end
	ret = ph_dispatch(office, cmd, (void __user *)arg);
	mutex_unlock(&office->lock);
	return ret;
}

static int ph_open(struct inode *inode, struct file *file)
{
	struct ph_office *office = kzalloc(sizeof(*office), GFP_KERNEL);

	if (!office)
		return -ENOMEM;
	mutex_init(&office->lock);
	idr_init(&office->boxes);
	file->private_data = office;
//@ if nonseekable
	return nonseekable_open(inode, file);
//@ else
	return 0;
//@ end
}

static int ph_release(struct inode *inode, struct file *file)
{
	struct ph_office *office = file->private_data;
	struct ph_box *box;
	int id;

	idr_for_each_entry(&office->boxes, box, id)
		ph_free_box(box);
	idr_destroy(&office->boxes);
	kfree(office);
	return 0;
}

static const struct file_operations ph_fops = {
	.owner		= THIS_MODULE,
	.open		= ph_open,
	.release	= ph_release,
	.unlocked_ioctl	= ph_ioctl,
//@ if compat
	.compat_ioctl	= compat_ptr_ioctl,
//@ end
};

static struct miscdevice ph_device = {
	.minor	= MISC_DYNAMIC_MINOR,
	.name	= "pigeonhole",
	.fops	= &ph_fops,
//@ if group-access
	.mode	= 0660,
//@ end
};
module_misc_device(ph_device);

MODULE_DESCRIPTION("Boxes of short letters");
MODULE_LICENSE("GPL");
//@ end
