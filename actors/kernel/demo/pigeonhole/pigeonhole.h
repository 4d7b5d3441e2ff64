//@ if driver
/* SPDX-License-Identifier: GPL-2.0 WITH Linux-syscall-note */
#ifndef _UAPI_LINUX_PIGEONHOLE_H
#define _UAPI_LINUX_PIGEONHOLE_H

#include <linux/ioctl.h>
#include <linux/types.h>

#define PH_IOC_MAGIC	0xb9

#define PH_BOX_LIFO	0x1

struct ph_create {
	__u32 capacity;
	__u32 flags;
	__u32 box;	/* out */
};

struct ph_letter_io {
	__u32 box;
	__u32 len;
	__u64 data;
};

#define PH_CREATE	_IOWR(PH_IOC_MAGIC, 1, struct ph_create)
#define PH_DESTROY	_IOW(PH_IOC_MAGIC, 2, __u32)
#define PH_POST		_IOW(PH_IOC_MAGIC, 3, struct ph_letter_io)
#define PH_TAKE		_IOW(PH_IOC_MAGIC, 4, struct ph_letter_io)
//@ if stat

struct ph_stat {
	__u32 box;
	__u32 letters;	/* out */
	__u32 bytes;	/* out */
};

#define PH_STAT		_IOWR(PH_IOC_MAGIC, 5, struct ph_stat)
//@ end
//@ if forward

struct ph_forward {
	__u32 from;
	__u32 to;
};

#define PH_FORWARD	_IOW(PH_IOC_MAGIC, 6, struct ph_forward)
//@ end
//@ if label

#define PH_LABEL_MAX	24

struct ph_label {
	__u32 box;
	char text[PH_LABEL_MAX];
};

#define PH_SET_LABEL	_IOW(PH_IOC_MAGIC, 7, struct ph_label)
//@ end
//@ if seal
#define PH_SEAL		_IOW(PH_IOC_MAGIC, 8, __u32)
//@ end
//@ if meter

struct ph_meter {
	__u32 box;
	__u32 tariff;
	__u32 charge;	/* out */
};

#define PH_SET_TARIFF	_IOW(PH_IOC_MAGIC, 0x40, struct ph_meter)
#define PH_READ_METER	_IOWR(PH_IOC_MAGIC, 0x41, struct ph_meter)
//@ end

#endif
//@ end
