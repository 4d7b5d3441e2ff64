//! Finds from a target's source what it needs in order to run that a guest does not provide.

use std::{collections::BTreeMap, sync::LazyLock};

use abaci_csource::Source;
use abaci_git::split;
use regex::Regex;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum MissingResource {
    /// A file system can mount only a disk that is formatted for it.
    FormattedDisk,
    /// A driver runs only once it has been bound to its device.
    Hardware,
}

static BUS_DRIVER: LazyLock<Regex> = LazyLock::new(|| {
    let buses = "pci|usb|usb_serial|i2c|spi|hid|sdio|platform|acpi|amba|serio|phy";
    Regex::new(&format!(r"struct (?:{buses})_driver \w+(?:\[\])? =")).expect("valid")
});
/// Matches code that registers a platform device for its own driver, and so needs no hardware.
static OWN_DEVICE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"platform_(?:device_register|device_alloc|create_bundle)").expect("valid")
});

fn missing_resource(code: &str) -> Option<MissingResource> {
    if code.contains("FS_REQUIRES_DEV") && code.contains("register_filesystem") {
        Some(MissingResource::FormattedDisk)
    } else {
        (BUS_DRIVER.is_match(code) && !OWN_DEVICE.is_match(code))
            .then_some(MissingResource::Hardware)
    }
}

/// For each missing resource, the code under `paths` that needs it: the directories of file
/// systems, or the C files of drivers.
pub fn missing_resources(
    source: &Source<'_>,
    paths: &[String],
) -> BTreeMap<MissingResource, Vec<String>> {
    let mut found: BTreeMap<MissingResource, Vec<String>> = BTreeMap::new();
    for file in paths.iter().flat_map(|path| source.c_files_under(path)) {
        let Some(resource) = source.file(file).and_then(|code| missing_resource(&code)) else {
            continue;
        };
        let name = if resource == MissingResource::FormattedDisk { split(file).0 } else { file };
        found.entry(resource).or_default().push(name.into());
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_disk_file_systems_and_bus_drivers_need_missing_resources() {
        let driver = "static struct platform_driver knob = { .probe = probe };";
        let sources = [
            ".fs_flags = FS_REQUIRES_DEV, }; register_filesystem(&kind);",
            "register_filesystem(&in_memory);",
            "static struct pci_driver card = { .probe = probe };",
            driver,
            &format!("{driver} platform_device_register_simple(name);"),
            "void bind(struct pci_driver *driver);",
        ];
        let (disk, hardware) =
            (Some(MissingResource::FormattedDisk), Some(MissingResource::Hardware));
        assert_eq!(sources.map(missing_resource), [disk, None, hardware, hardware, None, None]);
    }
}
