//@ if driver
// SPDX-License-Identifier: GPL-2.0
/*
 * Turnstile: gates that count who passes, driven by lines of text.
 *
 * This driver exists to test ABACI and has defects on purpose.
 */
#include <linux/kobject.h>
#include <linux/module.h>
#include <linux/proc_fs.h>
#include <linux/slab.h>
#include <linux/uaccess.h>

#define TS_GATES	4
//@ if longer-lines
#define TS_LINE		96
//@ else
#define TS_LINE		64
//@ end

struct ts_gate {
	u32 passed;
//@ if badge
	char *badge;
//@ end
//@ if lanes
	u32 lanes;
//@ end
//@ if twin
	int twin;
//@ end
};

static struct ts_gate *ts_gates[TS_GATES];
static DEFINE_MUTEX(ts_lock);
static bool ts_strict;

static struct ts_gate *ts_gate(unsigned int number)
{
	return number < TS_GATES ? ts_gates[number] : NULL;
}

static int ts_install(unsigned int number)
{
	if (number >= TS_GATES)
		return -EINVAL;
	if (ts_gates[number])
//@ if eexist
		return -EEXIST;
//@ else
		return -EBUSY;
//@ end
	ts_gates[number] = kzalloc(sizeof(struct ts_gate), GFP_KERNEL);
	return ts_gates[number] ? 0 : -ENOMEM;
}

static int ts_remove(unsigned int number)
{
	struct ts_gate *gate = ts_gate(number);

	if (!gate)
		return -ENOENT;
//@ if badge
	kfree(gate->badge);
//@ end
	kfree(gate);
	ts_gates[number] = NULL;
	return 0;
}

static int ts_pass(unsigned int number)
{
	struct ts_gate *gate = ts_gate(number);

	if (!gate)
		return -ENOENT;
	gate->passed++;
//@ if count-twin
	if (gate->twin)
		ts_gates[gate->twin - 1]->passed++;
//@ end
	return 0;
}

//@ if badge
static int ts_admit(unsigned int number, const char *name)
{
	struct ts_gate *gate = ts_gate(number);

	if (!gate)
		return -ENOENT;
	if (gate->badge)
		return -EBUSY;
	gate->badge = kstrdup(name, GFP_KERNEL);
	return gate->badge ? 0 : -ENOMEM;
}

//@ end
static int ts_clear(unsigned int number)
{
	struct ts_gate *gate = ts_gate(number);

	if (!gate)
		return -ENOENT;
	gate->passed = 0;
//@ if clear-badge
	if (ts_strict) {
		kfree(gate->badge);
//@ if forget-badge
		gate->badge = NULL;
//@ end
	}
//@ end
	return 0;
}

//@ if lanes
static int ts_open_lane(unsigned int number, unsigned int lane)
{
	struct ts_gate *gate = ts_gate(number);

	if (!gate)
		return -ENOENT;
//@ if lane-bits
	if (lane >= BITS_PER_TYPE(gate->lanes))
//@ else
//@ if more-lanes
	if (lane >= 64)
//@ else
	if (lane >= 16)
//@ end
//@ end
		return -ERANGE;
	gate->lanes |= 1U << lane;
	return 0;
}

//@ end
//@ if twin
static int ts_pair(unsigned int number, unsigned int other)
{
	struct ts_gate *gate = ts_gate(number);

	if (!gate || !ts_gate(other) || number == other)
		return -ENOENT;
	gate->twin = other + 1;
	return 0;
}

//@ end
static int ts_obey(const char *line)
{
	unsigned int number, other __maybe_unused;
	char name[16] __maybe_unused;

	if (sscanf(line, "install %u", &number) == 1)
		return ts_install(number);
	if (sscanf(line, "remove %u", &number) == 1)
		return ts_remove(number);
	if (sscanf(line, "pass %u", &number) == 1)
		return ts_pass(number);
//@ if badge
	if (sscanf(line, "admit %u as %15s", &number, name) == 2)
		return ts_admit(number, name);
//@ end
	if (sscanf(line, "clear %u", &number) == 1)
		return ts_clear(number);
//@ if lanes
	if (sscanf(line, "lane %u.%u", &number, &other) == 2)
		return ts_open_lane(number, other);
//@ end
//@ if twin
	if (sscanf(line, "pair %u %u", &number, &other) == 2)
		return ts_pair(number, other);
//@ end
	return -EINVAL;
}

static ssize_t ts_write(struct file *file, const char __user *buf, size_t count, loff_t *pos)
{
	char line[TS_LINE] = "";
	int ret;

	if (count >= sizeof(line))
		return -E2BIG;
	if (copy_from_user(line, buf, count))
		return -EFAULT;
	mutex_lock(&ts_lock);
	ret = ts_obey(line);
	mutex_unlock(&ts_lock);
	return ret ?: count;
}

static const struct proc_ops ts_ops = {
	.proc_write = ts_write,
};

static ssize_t policy_store(struct kobject *kobj, struct kobj_attribute *attr, const char *buf,
			    size_t count)
{
	if (sysfs_streq(buf, "strict"))
		ts_strict = true;
	else if (sysfs_streq(buf, "lenient"))
		ts_strict = false;
	else
		return -EINVAL;
	return count;
}

static struct kobj_attribute ts_policy = __ATTR_WO(policy);

static int __init ts_init(void)
{
	struct kobject *kobj = kobject_create_and_add("turnstile", kernel_kobj);

	if (!kobj || !proc_create("control", 0200, proc_mkdir("turnstile", NULL), &ts_ops))
		return -ENOMEM;
	return sysfs_create_file(kobj, &ts_policy.attr);
}
module_init(ts_init);

MODULE_DESCRIPTION("Gates that count who passes");
MODULE_LICENSE("GPL");
//@ end
