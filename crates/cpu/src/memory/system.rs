//! What the operating system says about memory.

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

/// Where one version of cgroups keeps its memory controller's figures.
struct Controller {
    /// Its name in `/proc/self/cgroup`.
    name: &'static str,
    root: &'static str,
    limit: &'static str,
    usage: &'static str,
    /// The lines of `memory.stat` that count cached files, which the kernel can drop.
    cached: [&'static str; 2],
}

const CONTROLLERS: [Controller; 2] = [
    Controller {
        name: "",
        root: "/sys/fs/cgroup",
        limit: "memory.max",
        usage: "memory.current",
        cached: ["inactive_file", "active_file"],
    },
    Controller {
        name: "memory",
        root: "/sys/fs/cgroup/memory",
        limit: "memory.limit_in_bytes",
        usage: "memory.usage_in_bytes",
        cached: ["total_inactive_file", "total_active_file"],
    },
];

fn text(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path).unwrap_or_default()
}

/// The number after `name` in a table with one name on each line.
fn field(table: &str, name: &str) -> Option<u64> {
    let mut lines = table.lines().map(str::split_whitespace);
    lines.find_map(|mut words| (words.next()? == name).then(|| words.next()?.parse().ok())?)
}

impl Controller {
    /// The process's group and those above it, each of which may set a limit.
    fn groups(&self, membership: &str) -> Vec<PathBuf> {
        let own = membership.lines().find_map(|line| {
            let (names, path) = line.split_once(':')?.1.split_once(':')?;
            names.split(',').any(|name| name == self.name).then(|| Path::new(path.trim_start_matches('/')))
        });
        own.into_iter().flat_map(Path::ancestors).map(|path| Path::new(self.root).join(path)).collect()
    }

    /// A group's limit, if it is below the machine's memory, and the bytes left under it.
    fn limit_and_room(&self, group: &Path) -> Option<(u64, u64)> {
        let number = |file| text(group.join(file)).trim().parse::<u64>().ok();
        let limit = number(self.limit).filter(|&limit| limit < physical())?;
        let statistics = text(group.join("memory.stat"));
        let cached = self.cached.iter().filter_map(|name| field(&statistics, name)).sum();
        Some((limit, limit.saturating_sub(number(self.usage)?.saturating_sub(cached))))
    }
}

fn cgroup_limits() -> Vec<(u64, u64)> {
    let membership = text("/proc/self/cgroup");
    let limits = CONTROLLERS.iter().flat_map(|controller| {
        controller.groups(&membership).into_iter().filter_map(|group| controller.limit_and_room(&group))
    });
    limits.collect()
}

pub(super) fn page_bytes() -> u64 {
    // SAFETY: `sysconf` has no preconditions.
    u64::try_from(unsafe { libc::sysconf(libc::_SC_PAGESIZE) }).unwrap_or(4096)
}

fn physical() -> u64 {
    // SAFETY: `sysconf` has no preconditions.
    let pages = unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) };
    u64::try_from(pages).map_or(u64::MAX >> 1, |pages| pages * page_bytes())
}

#[cfg(not(target_os = "macos"))]
fn unused() -> Option<u64> {
    field(&text("/proc/meminfo"), "MemAvailable:").map(|kibibytes| kibibytes * 1024)
}

#[cfg(target_os = "macos")]
fn unused() -> Option<u64> {
    let (mut percent, mut size) = (0u32, size_of::<u32>());
    let name = c"kern.memorystatus_level".as_ptr();
    // SAFETY: `percent` holds `size` bytes, and no new value is given.
    let status = unsafe {
        libc::sysctlbyname(name, (&raw mut percent).cast(), &raw mut size, std::ptr::null_mut(), 0)
    };
    (status == 0).then(|| physical() / 100 * u64::from(percent))
}

/// The most memory that this process could ever have.
pub(crate) fn total() -> u64 {
    cgroup_limits().into_iter().map(|(limit, _)| limit).fold(physical(), u64::min)
}

/// Bytes that can be touched now without swapping.
pub(super) fn available() -> u64 {
    cgroup_limits().into_iter().map(|(_, room)| room).fold(unused().unwrap_or_else(physical), u64::min)
}

/// Bytes of the pages under `range` that are in memory.
pub(super) fn resident(range: Range<u64>) -> u64 {
    const PAGES_AT_ONCE: u64 = 1 << 14;
    let page = page_bytes();
    let mut flags = vec![0u8; PAGES_AT_ONCE as usize];
    let mut pages = 0;
    for start in (range.start / page * page..range.end).step_by((PAGES_AT_ONCE * page) as usize) {
        let bytes = (range.end - start).min(PAGES_AT_ONCE * page);
        // SAFETY: `flags` has a byte for each page, and the pages themselves are not touched.
        if unsafe { libc::mincore(start as *mut _, bytes as usize, flags.as_mut_ptr().cast()) } == 0 {
            pages +=
                flags[..bytes.div_ceil(page) as usize].iter().map(|flag| u64::from(flag & 1)).sum::<u64>();
        }
    }
    pages * page
}

/// Whether writes at `address` go to a file, so that the system can page them out.
pub(super) fn is_file_backed(address: u64) -> bool {
    // Without the table, give the caller's mapping the benefit of the doubt.
    fs::read("/proc/self/maps").map_or(true, |maps| maps_a_file(&String::from_utf8_lossy(&maps), address))
}

fn maps_a_file(maps: &str, address: u64) -> bool {
    let verdict = maps.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        let (start, end) = words.next()?.split_once('-')?;
        let range = u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?;
        let (is_shared, path) = (words.next()?.ends_with('s'), words.nth(3).unwrap_or(""));
        let in_memory =
            ["/dev/zero", "/dev/shm/", "/memfd:", "/SYSV"].iter().any(|name| path.starts_with(name));
        range.contains(&address).then_some(is_shared && path.starts_with('/') && !in_memory)
    });
    verdict.unwrap_or(false)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_group_above_the_process_is_consulted() {
        let membership = "4:cpu,memory:/jobs/7\n1:pids:/other\n0::/\n";
        assert_eq!(CONTROLLERS[0].groups(membership), [Path::new("/sys/fs/cgroup")]);
        let expected = ["jobs/7", "jobs", ""].map(|path| Path::new("/sys/fs/cgroup/memory").join(path));
        assert_eq!(CONTROLLERS[1].groups(membership), expected);
    }

    #[test]
    fn cached_files_are_room_under_a_limit() {
        let group = std::env::temp_dir().join(format!("truespan-cgroup-{}", std::process::id()));
        fs::create_dir_all(&group).unwrap();
        fs::write(group.join("memory.current"), "900\n").unwrap();
        fs::write(group.join("memory.stat"), "anon 600\ninactive_file 200\nactive_file 50\n").unwrap();
        for (limit, expected) in [("1000\n", Some((1000, 350))), ("max\n", None)] {
            fs::write(group.join("memory.max"), limit).unwrap();
            assert_eq!(CONTROLLERS[0].limit_and_room(&group), expected);
        }
        fs::remove_dir_all(group).unwrap();
    }

    #[test]
    fn only_shared_mappings_of_real_files_can_be_paged_out() {
        let maps = "1000-2000 rw-s 00000000 08:01 12 /data/out.npy\n\
                    2000-3000 rw-p 00000000 08:01 12 /data/out.npy\n\
                    3000-4000 rw-s 00000000 00:01 34 /dev/zero (deleted)\n\
                    4000-5000 rw-p 00000000 00:00 0\n";
        let verdicts = [0x1fff, 0x2000, 0x3000, 0x4000].map(|address| maps_a_file(maps, address));
        assert_eq!(verdicts, [true, false, false, false]);
    }
}
