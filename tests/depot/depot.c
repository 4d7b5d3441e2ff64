//@ if driver
// SPDX-License-Identifier: GPL-2.0
/*
 * A driver with planted defects, for telling one defect from another. Each word that is written to
 * /dev/depot is one step, and a defect takes a few.
 */
#include <linux/fs.h>
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/slab.h>
#include <linux/uaccess.h>
#include <linux/workqueue.h>

struct parcel {
	struct list_head shelf;
	spinlock_t lock;
	int weight, stamps;
};

struct route {
	int stops, length;
};

static struct parcel *parcel;
static struct route first_route, *route = &first_route, *detour;
static LIST_HEAD(shelf);
static DEFINE_MUTEX(yard_lock);
static DEFINE_MUTEX(dock_lock);
static int *rack, *bin, *ledge;
static volatile int total, zero, eight = 8, forty = 40;
static int bays[8], gates[8];

#define STEP(name) static noinline void depot_##name(void)
/* Keeps the last call from becoming a jump, which would leave its caller out of the stack. */
#define DONE() barrier()

STEP(accept)
{
	parcel = kzalloc(sizeof(*parcel), GFP_KERNEL | __GFP_NOFAIL);
	spin_lock_init(&parcel->lock);
	INIT_LIST_HEAD(&parcel->shelf);
}

static noinline void depot_parcel_free(struct parcel *gone)
{
	kfree(gone);
	total++;
}

/* Each of these frees the parcel and leaves the pointer to it. */
STEP(expire) { total = 1; kfree(parcel); DONE(); }
STEP(refuse) { total = 2; kfree(parcel); DONE(); }
STEP(lose) { total = 3; kfree(parcel); DONE(); }
STEP(recall) { total = 4; depot_parcel_free(parcel); DONE(); }
STEP(burn) { total = 5; depot_parcel_free(parcel); DONE(); }

STEP(weigh) { total = parcel->weight; }
STEP(stamp) { parcel->stamps = 1; }
STEP(scrap) { kfree(parcel); parcel = NULL; }
STEP(shelve) { list_add(&parcel->shelf, &shelf); DONE(); }
STEP(seal) { spin_lock(&parcel->lock); parcel->weight = 0; spin_unlock(&parcel->lock); DONE(); }

static void depot_audit_work(struct work_struct *work) { total = parcel->stamps; }
static DECLARE_WORK(audit, depot_audit_work);
STEP(audit) { schedule_work(&audit); flush_work(&audit); }

static void depot_tick(struct timer_list *timer) { parcel->weight = 2; }
static DEFINE_TIMER(clock, depot_tick);
STEP(wind) { mod_timer(&clock, jiffies + 1); schedule_timeout_uninterruptible(10); }

/* One inversion, which lockdep reports in whichever comes second. */
STEP(load) { mutex_lock(&yard_lock); mutex_lock(&dock_lock); mutex_unlock(&dock_lock); mutex_unlock(&yard_lock); DONE(); }
STEP(unload) { mutex_lock(&dock_lock); mutex_lock(&yard_lock); mutex_unlock(&yard_lock); mutex_unlock(&dock_lock); DONE(); }

/* The label is one byte short for both who write it. */
static noinline void depot_sender(char *label) { label[eight] = 's'; }
static noinline void depot_receiver(char *label) { label[eight] = 'r'; }
STEP(label)
{
	char label[8];

	(total ? depot_receiver : depot_sender)(label);
	total = label[0];
}
STEP(turn) { total = 1; }

/* Two allocations that are too small for the one function that fills them. */
STEP(rack) { ledge = rack = kcalloc(eight, sizeof(int), GFP_KERNEL); }
STEP(bin) { ledge = bin = kcalloc(eight, sizeof(int), GFP_KERNEL | __GFP_NOWARN); }
STEP(fill) { ledge[eight] = 1; }

/* Pairs of defects that share a function. */
STEP(inspect)
{
	WARN_ON(!total);
	WARN_ON(total);
}

STEP(assign)
{
	if (total)
		bays[eight] = 1;
	else
		gates[eight] = 2;
}

STEP(charge)
{
	if (total)
		total = forty / zero;
	else
		total = 1 << forty;
}

STEP(divert)
{
	if (total)
		total = detour->length;
	else
		total = *bin;
}

//@ if closing
STEP(close)
{
//@ if keep-route
	route = &first_route;
//@ else
	route = NULL;
//@ end
}
//@ else
STEP(close) { total = 6; }
//@ end
STEP(stops) { total = route->stops; }
STEP(length) { total = route->length; }

#define NAMED(name) { #name, depot_##name }
static const struct {
	const char *name;
	void (*run)(void);
} steps[] = {
	NAMED(accept), NAMED(expire), NAMED(refuse), NAMED(lose), NAMED(recall), NAMED(burn),
	NAMED(weigh), NAMED(stamp), NAMED(scrap), NAMED(shelve), NAMED(seal), NAMED(audit),
	NAMED(wind), NAMED(load), NAMED(unload), NAMED(label), NAMED(turn), NAMED(rack), NAMED(bin),
	NAMED(fill), NAMED(inspect), NAMED(assign), NAMED(charge), NAMED(divert), NAMED(close),
	NAMED(stops), NAMED(length),
};

static ssize_t depot_write(struct file *file, const char __user *from, size_t size, loff_t *at)
{
	char line[64] = "", *rest = line, *word;
	int i;

	if (size >= sizeof(line) || copy_from_user(line, from, size))
		return -EINVAL;
	while ((word = strsep(&rest, " \n")))
		for (i = 0; i < ARRAY_SIZE(steps); i++)
			if (!strcmp(word, steps[i].name))
				steps[i].run();
	return size;
}

static const struct file_operations depot_operations = {
	.write = depot_write,
};

static struct miscdevice depot_device = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = "depot",
	.fops = &depot_operations,
};
module_misc_device(depot_device);
MODULE_LICENSE("GPL");
//@ end
