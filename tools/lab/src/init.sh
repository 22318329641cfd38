#!/bin/busybox sh
# The guest's first process: sets up two Soft-RoCE or Soft-iWARP devices, then becomes the agent.
# When a step fails the guest stops, and the host shows the console.
set -e
/bin/busybox --install -s /bin
export PATH=/.lab/bin:/bin
[ -e /usr/bin/env ] || ln -s /bin/env /usr/bin/env
mount -t proc proc /proc
mount -t sysfs sys /sys
mount -t devtmpfs dev /dev
mkdir /dev/pts /dev/shm
mount -t devpts pts /dev/pts
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin
ln -s fd/1 /dev/stdout
ln -s fd/2 /dev/stderr
chmod 755 /
chmod 1777 /tmp /dev/shm
echo localhost >/proc/sys/kernel/hostname
for module in /.lab/modules/*; do
  case $module in *-dummy.ko) insmod "$module" numdummies=0 ;; *) insmod "$module" ;; esac
done

# Neighbours are fixed, because looking one up delays the first connection by seconds.
# Both addresses are local, so each end must accept packets that claim to be from this machine.
for conf in /proc/sys/net/ipv4/conf/*; do
  echo 1 >"$conf/accept_local"
  echo 0 >"$conf/rp_filter"
done
echo 0 >/proc/sys/net/ipv6/conf/default/accept_dad
/.lab/bin/ip -batch - <<LINKS
link set lo up
link add net0 address 02:00:00:00:00:01 mtu 4200 type veth peer name net1 address 02:00:00:00:00:02 mtu 4200
address add 192.0.2.1/24 dev net0
address add 192.0.2.2/24 dev net1
address add 2001:db8::1/64 dev net0 nodad
address add 2001:db8::2/64 dev net1 nodad
link set net0 up
link set net1 up
neighbour add 192.0.2.2 dev net0 lladdr 02:00:00:00:00:02
neighbour add 192.0.2.1 dev net1 lladdr 02:00:00:00:00:01
LINKS

# IPv6 would take a short cut between two local addresses, on which Soft-RoCE loses the packets.
/.lab/bin/ip -6 -batch - <<ROUTES
route add 2001:db8::2 dev net0 table 10
route add 2001:db8::1 dev net1 table 11
rule add priority 10 iif lo from 2001:db8::1 table 10
rule add priority 11 iif lo from 2001:db8::2 table 11
rule add priority 10 oif net0 to 2001:db8::2 table 10
rule add priority 11 oif net1 to 2001:db8::1 table 11
rule add priority 12 table local
rule delete priority 0
neighbour add 2001:db8::2 dev net0 lladdr 02:00:00:00:00:02
neighbour add 2001:db8::1 dev net1 lladdr 02:00:00:00:00:01
ROUTES
read -r driver </.lab/driver
/.lab/bin/rdma link add "${driver}0" type "$driver" netdev net0
/.lab/bin/rdma link add "${driver}1" type "$driver" netdev net1
chmod 666 /dev/infiniband/uverbs* /dev/infiniband/rdma_cm
# The kernel has finished patching itself, so the other processors can start.
for online in /sys/devices/system/cpu/cpu[1-9]*/online; do
  [ ! -e "$online" ] || echo 1 >"$online"
done
exec /.lab/agent
