//! The flags of perftest, from 6.06 to 6.29, that this program refuses by name.

pub const FLAGS: &str = "\
    -A/--atomic_type -B/--source_mac -C/--report-cycles -E/--dest_mac -g/--mcg -G/--use_rss \
    -H/--report-histogrm -j -J/--dest_ip -K/--dest_port -k/--source_port -L/--hop_limit -M/--MGID \
    -O/--dualport -o/--outs -P/--client -r/--rx-depth -U/--report-unsorted -v/--mac_fwd -w/--limit_bw \
    -W/--report-counters -X/--vector -Y/--ethertype -y/--limit_msgrate -z/--comm_rdma_cm -Z/--server \
    --aes_block_size --aes_xts --burst_size --com_rdma_cm --congest_type --connectionless --cpu_id \
    --cqe_poll --credentials_path --cuda_mem_type --data_enc_key_app_path --data_enc_keys_number \
    --data_validation --data_validation_debug --disable_dynamic_polling --disable_numa --dlid \
    --dont_xchg_versions --encrypt_on_tx --flow_label --flows --flows_burst --force-link --gpu_touch \
    --inline_recv --kek_path --latency_gap --local_ip --local_mac --local_port --log_active_dci_streams \
    --log_dci_streams --mmap --mmap-offset --mr_per_qp --no_enhanced_reorder --no_lock --numa_node \
    --opencl_platform_id --payload_file_path --ph --pin_cores --promiscuous --rate_limit --rate_limit_type \
    --rate_units --raw_ipv6 --raw_mcast --recv_post_list --remote_ip --remote_mac --remote_port \
    --reply_every --report-histogram --report-per-port --send_with_imm --sig_before --sig_offload \
    --sniffer --tcp --tph_mem --typical_pkt_size --unsolicited_write --use-null-mr --use-srq --use_cuda \
    --use_cuda_bus_id --use_cuda_dmabuf --use_cuda_pcie_mapping --use_data_direct --use_hl \
    --use_ib_dm_dmabuf --use_mlu --use_mlu_dmabuf --use_musa --use_musa_bus_id --use_musa_dmabuf \
    --use_musa_pcie_mapping --use_neuron --use_neuron_dmabuf --use_ooo --use_opencl --use_rocm \
    --use_rocm_dmabuf --vlan_en --vlan_pcp --wait_destroy";
