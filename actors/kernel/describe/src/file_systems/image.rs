//! Packs a disk image into the form that the executor's `unpack_image` reads.
//!
//! The form starts with the disk's size. Then come runs, each with an offset, a length and its
//! bytes. All numbers have four bytes and are little-endian. If the top bit of a length is set, the
//! run has one byte, which is repeated. Whatever no run covers is zero, which is nearly all of a new
//! file system.

const BLANK_SIZE: u32 = 16 << 20;
/// The bit in a run's length that marks a repeated byte.
const REPEATED: u32 = 1 << 31;
/// Fewer equal bytes than this stay inside a run, because ending it would save no space.
const MIN_REPEAT: usize = 12;
const PAGE: usize = 4096;

pub(crate) struct Image {
    /// A short name for the features that the image has.
    pub(super) name: &'static str,
    pub(super) packed: Vec<u8>,
}

impl Image {
    pub(super) fn blank() -> Self {
        Self { name: "blank", packed: BLANK_SIZE.to_le_bytes().into() }
    }

    /// Packs `content`, which is the start of a disk of `disk_size` bytes.
    pub(super) fn pack(name: &'static str, content: &[u8], disk_size: u32) -> Self {
        let mut packed = Vec::from(disk_size.to_le_bytes());
        let mut add = |offset: usize, length: u32, bytes: &[u8]| {
            if bytes.iter().any(|byte| *byte != 0) {
                packed.extend([offset as u32, length].map(u32::to_le_bytes).as_flattened());
                packed.extend(bytes);
            }
        };
        let pages = (0..).step_by(PAGE).zip(content.chunks(PAGE));
        for (base, page) in pages.filter(|(_, page)| *page != [0; PAGE]) {
            let (mut start, mut at) = (0, 0);
            for equal in page.chunk_by(|left, right| left == right) {
                if equal.len() >= MIN_REPEAT {
                    add(base + start, (at - start) as u32, &page[start..at]);
                    add(base + at, equal.len() as u32 | REPEATED, &equal[..1]);
                    start = at + equal.len();
                }
                at += equal.len();
            }
            add(base + start, (at - start) as u32, &page[start..]);
        }
        Self { name, packed }
    }

    /// The whole disk, as the executor would unpack it.
    #[cfg(test)]
    pub(super) fn unpacked(&self) -> Vec<u8> {
        let number = |at: usize| u32::from_le_bytes(self.packed[at..at + 4].try_into().unwrap());
        let (mut disk, mut at) = (vec![0; number(0) as usize], 4);
        while at < self.packed.len() {
            let (offset, length) = (number(at) as usize, (number(at + 4) & !REPEATED) as usize);
            let stored = if number(at + 4) & REPEATED == 0 { length } else { 1 };
            let bytes = self.packed[at + 8..][..stored].iter().cycle();
            disk[offset..][..length].iter_mut().zip(bytes).for_each(|(to, from)| *to = *from);
            at += 8 + stored;
        }
        disk
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn zeros_take_no_space_and_every_other_byte_comes_back() {
        let mut disk = vec![0; 1 << 20];
        disk[1024..1030].copy_from_slice(b"super\0");
        disk[4000..9000].fill(0xff);
        disk[9000..9003].copy_from_slice(&[1, 0, 2]);
        *disk.last_mut().unwrap() = 7;
        let image = Image::pack("sample", &disk, 1 << 20);
        assert!(image.packed.len() < 80, "{}", image.packed.len());
        assert!(image.unpacked() == disk);
    }
}
