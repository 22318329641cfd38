//! The report of --out_json, under the names that programs which read perftest's expect.

use serde_json::{Value, json};

use crate::options::{Figure, Options};
use crate::report::{Row, Setup};

/// As perftest's, it has the latest figures only.
pub fn report(options: &Options, setup: &Setup, row: Row) -> Value {
    let switch = |is_on| if is_on { "ON" } else { "OFF" };
    let (posting, unit) = (&options.posting, options.unit().1);
    let ways = if options.bidirectional { "Bidirectional_" } else { "" };
    let lists = if posting.list > 1 { "Post_List_" } else { "" };
    let verb = if options.immediates { "RDMA_Write_imm" } else { "RDMA_Write" };
    let mut test = json!({
        "test": format!("{verb}_{ways}{lists}BW_Test"),
        "Device": setup.device,
        "Number_of_qps": posting.queue_pairs,
        "Connection_type": if options.network.unreliable { "UC" } else { "RC" },
        "PCIe_relax_order": switch(!options.memory.strict_order),
        "ibv_wr_API": switch(setup.extended),
        "TX_depth": options.depth(),
        "Post_List": posting.list,
        "CQ_Moderation": options.signal_every(),
        "Mtu": setup.mtu.bytes(),
        "Max_inline_data": posting.inline,
        "rdma_cm_QPs": switch(options.shared.rdma_cm),
        "Data_ex_method": if options.shared.rdma_cm { "rdma_cm" } else { "Ethernet" },
        "simulated": setup.simulated,
    });
    if let Some(port) = &setup.port {
        test["Link_type"] = port.link_layer().to_string().replace("InfiniBand", "IB").into();
    }
    if let Some(index) = options.network.gid_index {
        test["GID_index"] = index.into();
    }
    if let Some(class) = options.traffic_class().filter(|_| options.shared.rdma_cm) {
        test["TOS"] = class.into();
    }
    let (average, millions) = (row.average() / unit, row.rate / 1e6);
    let mut results = match options.output.only {
        Some(Figure::Bandwidth) => json!({ "bw_avg": average }),
        Some(Figure::MessageRate) => json!({ "msgRate_avg": millions }),
        None => json!({
            "MsgSize": row.size,
            "n_iterations": row.iterations,
            "BW_peak": row.peak().unwrap_or(0.0) / unit,
            "BW_average": average,
            "MsgRate": millions,
        }),
    };
    if let Some(cpu) = row.cpu {
        results["CPU_util"] = cpu.into();
    }
    json!({ "test_info": test, "results": results })
}
