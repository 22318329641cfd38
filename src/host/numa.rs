//! NUMA nodes: which one a thread or an adapter is on, and how far apart they are.

use std::collections::BTreeMap;

use super::Host;

/// The place of `processor` among the fields of a `stat` file that follow the command's name.
const PROCESSOR_FIELD: usize = 36;

impl Host {
    /// The node of the adapter called `device`. The kernel writes -1 for none.
    pub(crate) fn numa_node_of(&self, device: &str) -> Option<u32> {
        self.tree.number(format!("sys/class/infiniband/{device}/device/numa_node"))
    }

    /// The distance to each node from the one that the calling thread runs on now; empty if that is unknown.
    pub(crate) fn numa_distances(&self) -> BTreeMap<u32, u32> {
        let Some(own) = self.numa_node_of_thread() else { return BTreeMap::new() };
        // The row has one value for each node that is online, and their numbers may have gaps.
        let row = self.tree.table(format!("sys/devices/system/node/node{own}/distance"));
        let nodes = self.numa_nodes_in("sys/devices/system/node");
        nodes.zip(row.split_whitespace().map_while(|distance| distance.parse().ok())).collect()
    }

    fn numa_node_of_thread(&self) -> Option<u32> {
        let stat = self.tree.table("proc/thread-self/stat");
        let processor: u32 =
            stat.rsplit_once(')')?.1.split_whitespace().nth(PROCESSOR_FIELD)?.parse().ok()?;
        self.numa_nodes_in(&format!("sys/devices/system/cpu/cpu{processor}")).next()
    }

    /// The numbers of a folder's entries `node0`, `node1` and so on, in order.
    fn numa_nodes_in(&self, folder: &str) -> impl Iterator<Item = u32> + use<> {
        self.tree.list(folder).into_iter().filter_map(|entry| entry.name.strip_prefix("node")?.parse().ok())
    }
}
