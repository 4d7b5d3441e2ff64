// SPDX-License-Identifier: GPL-2.0
/* A row of slots that hold weighed items, private to each open file. */
#include <linux/fs.h>
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/slab.h>
#include <linux/uaccess.h>

#define XX_SLOTS	4
#define XX_BINS		16
#define XX_MAX_WEIGHT	1000
#define XX_MAX_NOTE	64
#define XX_BODY		2048

struct xx_request {
	__u32 slot;
	__u32 value;
};

#define XX_ADD		_IOW(0xba, 1, struct xx_request)
#define XX_REMOVE	_IOW(0xba, 2, struct xx_request)
#define XX_SELECT	_IOW(0xba, 3, struct xx_request)
#define XX_PEEK		_IOW(0xba, 4, struct xx_request)
#define XX_TALLY	_IOW(0xba, 5, struct xx_request)
#define XX_MEAN		_IOW(0xba, 6, struct xx_request)
#define XX_NOTE		_IOW(0xba, 7, struct xx_request)
#define XX_WEIGH	_IOW(0xba, 8, struct xx_request)
#define XX_QUEUE	_IOW(0xba, 9, struct xx_request)
#define XX_ARCHIVE	_IOW(0xba, 10, struct xx_request)
#define XX_MOVE		_IOW(0xba, 11, struct xx_request)
#define XX_DIGEST	_IOW(0xba, 12, struct xx_request)

struct xx_item {
	struct list_head node;
	u32 weight;
	char *note;
	u8 body[XX_BODY];
};

struct xx_row {
	/* Guards the slots, the items, the selection and the queue. */
	struct mutex lock;
	struct xx_item *slots[XX_SLOTS];
	struct xx_item *selected;
	struct list_head queue;
	/* Guards the bins and their archive. */
	spinlock_t bins_lock;
	u32 bins[XX_BINS];
	u32 *archive;
};

static void xx_set_weight(struct xx_item *item, u32 weight)
{
	WARN_ON(weight > XX_MAX_WEIGHT);
	item->weight = weight;
}

static long xx_add(struct xx_row *row, u32 slot, u32 weight)
{
	struct xx_item *item;

	if (weight > XX_MAX_WEIGHT)
		return -ERANGE;
	if (row->slots[slot])
		return -EEXIST;
	item = kzalloc(sizeof(*item), GFP_KERNEL);
	if (!item)
		return -ENOMEM;
	INIT_LIST_HEAD(&item->node);
	memset(item->body, weight, XX_BODY);
	xx_set_weight(item, weight);
	row->slots[slot] = item;
	return 0;
}

static long xx_remove(struct xx_row *row, u32 slot)
{
	struct xx_item *item = row->slots[slot];

	if (!item)
		return -ENOENT;
	row->slots[slot] = NULL;
//@ if use-after-free
//@ else
	if (row->selected == item)
		row->selected = NULL;
//@ end
	list_del(&item->node);
	kfree(item->note);
	kfree(item);
	return 0;
}

static long xx_select(struct xx_row *row, u32 slot)
{
	if (!row->slots[slot])
		return -ENOENT;
	row->selected = row->slots[slot];
	return 0;
}

static long xx_peek(struct xx_row *row)
{
//@ if null-pointer
//@ else
	if (!row->selected)
		return -ENOENT;
//@ end
	return row->selected->weight;
}

static long xx_tally(struct xx_row *row, u32 slot)
{
	struct xx_item *item = row->slots[slot];
	u32 bin, count;

	if (!item)
		return -ENOENT;
	/* The bins share the range of weights equally. */
//@ if out-of-bounds
	bin = item->weight * XX_BINS / XX_MAX_WEIGHT;
//@ else
	bin = min(item->weight * XX_BINS / XX_MAX_WEIGHT, XX_BINS - 1U);
//@ end
	spin_lock(&row->bins_lock);
	count = ++row->bins[bin];
	spin_unlock(&row->bins_lock);
	return count;
}

static long xx_mean(struct xx_row *row)
{
	u32 slot, sum = 0, count = 0;

	for (slot = 0; slot < XX_SLOTS; slot++) {
		if (row->slots[slot]) {
			sum += row->slots[slot]->weight;
			count++;
		}
	}
//@ if division-by-zero
//@ else
	if (!count)
		return -ENODATA;
//@ end
	return sum / count;
}

static long xx_note(struct xx_row *row, u32 slot, u32 size)
{
	struct xx_item *item = row->slots[slot];

	if (!item)
		return -ENOENT;
//@ if double-free
	kfree(item->note);
	if (size > XX_MAX_NOTE)
		return -E2BIG;
//@ else
	if (size > XX_MAX_NOTE)
		return -E2BIG;
	kfree(item->note);
//@ end
	item->note = kzalloc(size + 1, GFP_KERNEL);
	return item->note ? 0 : -ENOMEM;
}

static long xx_weigh(struct xx_row *row, u32 slot, u32 weight)
{
	struct xx_item *item = row->slots[slot];
	u32 old;

//@ if warning
//@ else
	if (weight > XX_MAX_WEIGHT)
		return -ERANGE;
//@ end
	if (!item)
		return -ENOENT;
	old = item->weight;
	xx_set_weight(item, weight);
	return old;
}

static long xx_queue(struct xx_row *row, u32 slot)
{
	struct xx_item *item = row->slots[slot], *other;
	long length = 0;

	if (!item)
		return -ENOENT;
//@ if list-corruption
//@ else
	if (!list_empty(&item->node))
		return -EALREADY;
//@ end
	list_add_tail(&item->node, &row->queue);
	list_for_each_entry(other, &row->queue, node)
		length++;
	return length;
}

static long xx_archive(struct xx_row *row)
{
	long error = 0;

	spin_lock(&row->bins_lock);
	if (!row->archive)
//@ if sleep-in-atomic
		row->archive = kmalloc(sizeof(row->bins), GFP_KERNEL);
//@ else
		row->archive = kmalloc(sizeof(row->bins), GFP_ATOMIC);
//@ end
	if (row->archive) {
		memcpy(row->archive, row->bins, sizeof(row->bins));
		memset(row->bins, 0, sizeof(row->bins));
	} else {
		error = -ENOMEM;
	}
	spin_unlock(&row->bins_lock);
	return error;
}

static long xx_move(struct xx_row *row, u32 from, u32 to)
{
	long error = 0;

	if (to >= XX_SLOTS)
		return -EINVAL;
	mutex_lock(&row->lock);
	if (!row->slots[from]) {
		error = -ENOENT;
		goto out;
	}
//@ if missing-unlock
	if (row->slots[to])
		return -EEXIST;
//@ else
	if (row->slots[to]) {
		error = -EEXIST;
		goto out;
	}
//@ end
	swap(row->slots[from], row->slots[to]);
out:
	mutex_unlock(&row->lock);
	return error;
}

static long xx_digest(struct xx_row *row, u32 slot)
{
	struct xx_item *item;
	u32 at, sum = 0;

	mutex_lock(&row->lock);
	item = row->slots[slot];
//@ if race
	mutex_unlock(&row->lock);
//@ end
	for (at = 0; item && at < XX_BODY; at += 8)
		sum = sum * 31 + item->body[at];
//@ if race
//@ else
	mutex_unlock(&row->lock);
//@ end
	if (!item)
		return -ENOENT;
	return sum & 0xffff;
}

static long xx_locked(struct xx_row *row, unsigned int cmd, u32 slot, u32 value)
{
	switch (cmd) {
	case XX_ADD:
		return xx_add(row, slot, value);
	case XX_REMOVE:
		return xx_remove(row, slot);
	case XX_SELECT:
		return xx_select(row, slot);
	case XX_PEEK:
		return xx_peek(row);
	case XX_TALLY:
		return xx_tally(row, slot);
	case XX_MEAN:
		return xx_mean(row);
	case XX_NOTE:
		return xx_note(row, slot, value);
	case XX_WEIGH:
		return xx_weigh(row, slot, value);
	case XX_QUEUE:
		return xx_queue(row, slot);
	}
	return -ENOTTY;
}

static long xx_ioctl(struct file *file, unsigned int cmd, unsigned long arg)
{
	struct xx_row *row = file->private_data;
	struct xx_request request;
	long result;

	if (copy_from_user(&request, (void __user *)arg, sizeof(request)))
		return -EFAULT;
	if (request.slot >= XX_SLOTS)
		return -EINVAL;
	switch (cmd) {
	case XX_ARCHIVE:
		return xx_archive(row);
	case XX_MOVE:
		return xx_move(row, request.slot, request.value);
	case XX_DIGEST:
		return xx_digest(row, request.slot);
	}
	mutex_lock(&row->lock);
	result = xx_locked(row, cmd, request.slot, request.value);
	mutex_unlock(&row->lock);
	return result;
}

static int xx_open(struct inode *inode, struct file *file)
{
	struct xx_row *row = kzalloc(sizeof(*row), GFP_KERNEL);

	if (!row)
		return -ENOMEM;
	mutex_init(&row->lock);
	spin_lock_init(&row->bins_lock);
	INIT_LIST_HEAD(&row->queue);
	file->private_data = row;
	return 0;
}

static int xx_release(struct inode *inode, struct file *file)
{
	struct xx_row *row = file->private_data;
	u32 slot;

	for (slot = 0; slot < XX_SLOTS; slot++)
		xx_remove(row, slot);
	kfree(row->archive);
	kfree(row);
	return 0;
}

static const struct file_operations xx_fops = {
	.owner		= THIS_MODULE,
	.open		= xx_open,
	.release	= xx_release,
	.unlocked_ioctl	= xx_ioctl,
};

static struct miscdevice xx_device = {
	.minor	= MISC_DYNAMIC_MINOR,
	.name	= "xx",
	.fops	= &xx_fops,
};
module_misc_device(xx_device);

MODULE_LICENSE("GPL");
