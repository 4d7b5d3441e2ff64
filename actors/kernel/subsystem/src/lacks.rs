//! What a target needs in order to run and a guest lacks, judged by its source.

use std::{collections::BTreeMap, sync::LazyLock};

use abaci_csource::Source;
use abaci_git::split;
use regex::Regex;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lack {
    /// A file system mounts only a disk that has its format.
    FormattedDisk,
    /// A driver runs only once it has been bound to its device.
    Hardware,
}

static BUS_DRIVER: LazyLock<Regex> = LazyLock::new(|| {
    let buses = "pci|usb|usb_serial|i2c|spi|hid|sdio|platform|acpi|amba|serio|phy";
    Regex::new(&format!(r"struct (?:{buses})_driver \w+(?:\[\])? =")).expect("valid")
});
/// Code that makes a device for its own driver needs no hardware.
static OWN_DEVICE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"platform_(?:device_register|device_alloc|create_bundle)").expect("valid")
});

fn lack(code: &str) -> Option<Lack> {
    if code.contains("FS_REQUIRES_DEV") && code.contains("register_filesystem") {
        Some(Lack::FormattedDisk)
    } else {
        (BUS_DRIVER.is_match(code) && !OWN_DEVICE.is_match(code)).then_some(Lack::Hardware)
    }
}

/// For each lack, the file systems or the drivers' files under `paths` that have it.
pub fn lacks(source: &Source<'_>, paths: &[String]) -> BTreeMap<Lack, Vec<String>> {
    let mut lacks: BTreeMap<Lack, Vec<String>> = BTreeMap::new();
    for file in paths.iter().flat_map(|path| source.c_files_under(path)) {
        let Some(lack) = source.file(file).and_then(|code| lack(&code)) else { continue };
        let name = if lack == Lack::FormattedDisk { split(file).0 } else { file };
        lacks.entry(lack).or_default().push(name.into());
    }
    lacks
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn disks_and_devices_are_missed_only_by_code_that_waits_for_them() {
        let driver = "static struct platform_driver knob = { .probe = probe };";
        let sources = [
            ".fs_flags = FS_REQUIRES_DEV, }; register_filesystem(&kind);",
            "register_filesystem(&in_memory);",
            "static struct pci_driver card = { .probe = probe };",
            driver,
            &format!("{driver} platform_device_register_simple(name);"),
            "void bind(struct pci_driver *driver);",
        ];
        let (disk, hardware) = (Some(Lack::FormattedDisk), Some(Lack::Hardware));
        assert_eq!(sources.map(lack), [disk, None, hardware, hardware, None, None]);
    }
}
