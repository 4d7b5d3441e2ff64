#include <linux/fuse.h>
#include <sys/stat.h>

/* How the FUSE server behaves. A program passes this when it mounts. */
static struct fuse_plan {
	/* The features to accept at FUSE_INIT, if the kernel offers them. */
	uint64_t features;
	uint32_t max_write, open_flags, cache_seconds, file_size, uses_splice, older_by;
	/* Each makes the replies to one opcode an error, or else changes one 32-bit word in them. */
	struct { uint32_t opcode, error, word, value; } faults[3];
} fuse_plan;

/* The server keeps no tree. A node's id tells its type, and only the sizes of files are kept. */
enum { FIRST_FILE_NODE = 2, FIRST_DIRECTORY_NODE = 16, FIRST_LINK_NODE = 24, FIRST_FIFO_NODE = 28 };

static uint64_t fuse_sizes[32];

/* Makes up the id of the node of type `mode` that is called `name` in the directory `parent`. */
static uint64_t fuse_node(uint64_t parent, const char *name, mode_t mode)
{
	unsigned hash = parent + name[0];

	if (S_ISDIR(mode))
		return FIRST_DIRECTORY_NODE + hash % 8;
	if (S_ISLNK(mode))
		return FIRST_LINK_NODE + hash % 4;
	return S_ISREG(mode) ? FIRST_FILE_NODE + hash % 14 : FIRST_FIFO_NODE + hash % 4;
}

static mode_t fuse_type_of_name(const char *name)
{
	return !strcmp(name, "dir") ? S_IFDIR : !strcmp(name, "link") ? S_IFLNK : S_IFREG;
}

static void fuse_fill_attributes(struct fuse_attr *out, uint64_t node)
{
	mode_t type = node == FUSE_ROOT_ID	  ? S_IFDIR :
		      node < FIRST_DIRECTORY_NODE ? S_IFREG :
		      node < FIRST_LINK_NODE	  ? S_IFDIR :
		      node < FIRST_FIFO_NODE	  ? S_IFLNK :
						    S_IFIFO;

	*out = (struct fuse_attr){ .ino = node, .mode = type | 0777, .nlink = 1 };
	out->size = S_ISREG(type) ? fuse_sizes[node] : 1;
}

static size_t fuse_fill_entry(void *out, uint64_t node)
{
	struct fuse_entry_out *entry = out;

	*entry = (struct fuse_entry_out){ .nodeid = node };
	entry->entry_valid = entry->attr_valid = fuse_plan.cache_seconds;
	fuse_fill_attributes(&entry->attr, node);
	return sizeof(*entry);
}

static size_t fuse_fill_open(void *out)
{
	*(struct fuse_open_out *)out =
		(struct fuse_open_out){ .fh = 1, .open_flags = fuse_plan.open_flags };
	return sizeof(struct fuse_open_out);
}

static size_t fuse_fill_directory(char *out, uint64_t node, uint64_t offset, int with_entries)
{
	const char *names[] = { ".", "..", "a", "b", "dir", "link" };
	char *at = out;

	for (; offset < 6; offset++) {
		const char *name = names[offset];
		mode_t type = offset < 2 ? S_IFDIR : fuse_type_of_name(name);
		uint64_t child = fuse_node(node, name, type);
		struct fuse_dirent *entry = (void *)(at + (with_entries ? fuse_fill_entry(at, child) : 0));

		*entry = (struct fuse_dirent){ child, offset + 1, strlen(name), type >> 12 };
		memcpy(entry->name, name, entry->namelen);
		at = (char *)entry + FUSE_DIRENT_SIZE(entry);
	}
	return at - out;
}

static size_t fuse_fill_init(struct fuse_init_out *out, const struct fuse_init_in *in)
{
	uint32_t *words = (uint32_t *)out;

	*out = (struct fuse_init_out){ 7, in->minor - fuse_plan.older_by, in->max_readahead,
				       in->flags & fuse_plan.features, 12, 9,
				       fuse_plan.max_write % (128 << 10), 1, 32 };
	/* This is flags2, which older headers lack. */
	words[8] = ((const uint32_t *)in)[4] & fuse_plan.features >> 32;
	return sizeof(*out);
}

/*
 * Writes a plausible reply to a request into `out`, whose first 4 KB are zero. Returns its size or
 * a negative errno.
 */
static long fuse_fill_reply(const struct fuse_in_header *request, void *out)
{
	const void *body = request + 1;
	const struct fuse_read_in *range = body;
	const char *name = body;
	uint64_t node = request->nodeid % 32, *size = &fuse_sizes[node];
	uint32_t *word = out;

	switch (request->opcode) {
	case FUSE_INIT:
		return fuse_fill_init(out, body);
	case FUSE_LOOKUP:
		if (!strchr("abdl.", name[0]))
			return -ENOENT;
		if (name[0] == '.')
			return fuse_fill_entry(out, name[1] ? FUSE_ROOT_ID : node);
		return fuse_fill_entry(out, fuse_node(node, name, fuse_type_of_name(name)));
	case FUSE_MKNOD:
		name += sizeof(struct fuse_mknod_in);
		return fuse_fill_entry(out, fuse_node(node, name, *(const uint32_t *)body));
	case FUSE_MKDIR:
		return fuse_fill_entry(out, fuse_node(node, name + 8, S_IFDIR));
	case FUSE_SYMLINK:
		return fuse_fill_entry(out, fuse_node(node, name, S_IFLNK));
	case FUSE_LINK:
		return fuse_fill_entry(out, *(const uint64_t *)body % 32);
	case FUSE_CREATE:
	case 51: /* FUSE_TMPFILE */
		node = fuse_node(node, name + sizeof(struct fuse_create_in), S_IFREG);
		fuse_sizes[node] = 0;
		return fuse_fill_entry(out, node) +
		       fuse_fill_open((struct fuse_entry_out *)out + 1);
	case FUSE_SETATTR:
		if (((const struct fuse_setattr_in *)body)->valid & FATTR_SIZE)
			*size = ((const struct fuse_setattr_in *)body)->size;
		/* fall through */
	case FUSE_GETATTR:
		((struct fuse_attr_out *)out)->attr_valid = fuse_plan.cache_seconds;
		fuse_fill_attributes(&((struct fuse_attr_out *)out)->attr, node);
		return sizeof(struct fuse_attr_out);
	case FUSE_OPEN:
	case FUSE_OPENDIR:
		return fuse_fill_open(out);
	case FUSE_READ:
		if (range->offset >= *size)
			return 0;
		return range->size < *size - range->offset ? range->size : *size - range->offset;
	case FUSE_WRITE:
		if (range->offset + range->size > *size)
			*size = range->offset + range->size;
		*word = range->size;
		return sizeof(struct fuse_write_out);
	case FUSE_COPY_FILE_RANGE:
		*word = ((const struct fuse_copy_file_range_in *)body)->len;
		return sizeof(struct fuse_write_out);
	case FUSE_READDIR:
	case FUSE_READDIRPLUS:
		return fuse_fill_directory(out, node, range->offset, request->opcode != FUSE_READDIR);
	case FUSE_READLINK:
		*(char *)out = 'a';
		return 1;
	case FUSE_GETXATTR:
		if (strncmp(name + sizeof(struct fuse_getxattr_in), "user.", 5))
			return -ENODATA;
		/* fall through */
	case FUSE_LISTXATTR:
		if (*(const uint32_t *)body >= 7)
			return sprintf(out, "user.a") + 1;
		*word = 7;
		return *(const uint32_t *)body ? -ERANGE : (long)sizeof(struct fuse_getxattr_out);
	case FUSE_STATFS:
		return sizeof(struct fuse_statfs_out);
	case FUSE_GETLK:
		((struct fuse_lk_out *)out)->lk = (struct fuse_file_lock){ 0, 1, F_WRLCK, 1 };
		return sizeof(struct fuse_lk_out);
	case FUSE_IOCTL:
		return sizeof(struct fuse_ioctl_out) +
		       ((const struct fuse_ioctl_in *)body)->out_size % 4096;
	case FUSE_BMAP:
	case FUSE_POLL:
	case FUSE_LSEEK:
		return 8;
	default:
		return 0;
	}
}

/* Reads from or writes to /dev/fuse, which is descriptor 3, through the pipe if the plan says so. */
static long fuse_transfer(void *buffer, size_t size, int writes, const int *pipe_ends)
{
	long count;

	if (!fuse_plan.uses_splice)
		return writes ? write(3, buffer, size) : read(3, buffer, size);
	if (!writes) {
		count = splice(3, NULL, pipe_ends[1], NULL, size, 0);
		return count < 0 ? count : read(pipe_ends[0], buffer, count);
	}
	count = write(pipe_ends[1], buffer, size);
	return splice(pipe_ends[0], NULL, 3, NULL, count, SPLICE_F_MOVE);
}

/* The server's process. It answers every request, so that no call waits for ever. */
static void serve_fuse(int device)
{
	static uint64_t request[(160 << 10) / 8], reply[(160 << 10) / 8];
	struct fuse_in_header *in = (void *)request;
	struct fuse_out_header *out = (void *)reply;
	int pipe_ends[2];

	dup2(device, 3);
	for (int fd = 4; fd < 256; fd++)
		close(fd);
	if (pipe(pipe_ends) || fcntl(pipe_ends[0], F_SETPIPE_SZ, 256 << 10) < 0)
		fuse_plan.uses_splice = 0;
	for (int node = 0; node < 32; node++)
		fuse_sizes[node] = fuse_plan.file_size;
	while (fuse_transfer(request, sizeof(request), 0, pipe_ends) >= 0 || errno == ENOENT) {
		long size;

		if (in->opcode == FUSE_FORGET || in->opcode == FUSE_BATCH_FORGET ||
		    in->opcode == FUSE_INTERRUPT || in->opcode == FUSE_NOTIFY_REPLY)
			continue;
		memset(reply, 0, 4096 + 64);
		size = fuse_fill_reply(in, out + 1);
		for (int i = 0; i < 3; i++) {
			if (fuse_plan.faults[i].opcode != in->opcode)
				continue;
			if (fuse_plan.faults[i].error % 128)
				size = -(long)(fuse_plan.faults[i].error % 128);
			((uint32_t *)(out + 1))[fuse_plan.faults[i].word % 64] =
				fuse_plan.faults[i].value;
		}
		if (size > 128 << 10)
			size = 128 << 10;
		*out = (struct fuse_out_header){ sizeof(*out) + (size < 0 ? 0 : size),
						 size < 0 ? size : 0, in->unique };
		fuse_transfer(reply, out->len, 1, pipe_ends);
	}
	/* The device is still open in the program, so the connection must be ended by force. */
	for (unsigned i = 0; errno != ENODEV && i < mount_count; i++)
		umount2(mounted[i].path, MNT_FORCE);
	_exit(0);
}

/* Mounts the FUSE file system a[0] with the options a[1], and serves it by the plan at a[2]. */
static long mount_fuse(const uint64_t *a)
{
	struct mounted *it = is_data(a[2], sizeof(fuse_plan)) ? new_mount(a[0], a[1]) : NULL;

	if (!it)
		return refuse();
	memcpy(&fuse_plan, (void *)a[2], sizeof(fuse_plan));
	it->device = keep_open(open("/dev/fuse", O_RDWR));
	sprintf(it->required, "fd=%d,rootmode=40000,user_id=0,group_id=0,", it->device);
	if (mount_somehow(it, a[1]))
		return -1;
	if ((it->server = fork()) == 0)
		serve_fuse(it->device);
	return it->server < 0 ? -1 : open_root(it);
}

/*
 * Sends the FUSE notification a[1], whose body is at a[2] and has a[3] bytes, to the file system
 * whose root is a[0].
 */
static long notify_fuse(const uint64_t *a)
{
	struct mounted *it = mount_with_root(a[0]);
	struct { struct fuse_out_header header; char body[8192]; } message;

	if (!it || it->server <= 0 || a[3] > sizeof(message.body) || !is_data(a[2], a[3]))
		return refuse();
	message.header = (struct fuse_out_header){ sizeof(message.header) + a[3], a[1], 0 };
	memcpy(message.body, (void *)a[2], a[3]);
	return write(it->device, &message, message.header.len);
}
