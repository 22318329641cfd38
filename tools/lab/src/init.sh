#!/bin/busybox sh
# The guest's first process: sets up the Soft-RoCE or Soft-iWARP devices, then becomes the agent.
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

# Both ends of a link are local, so each must accept packets that claim to be from this machine.
for conf in /proc/sys/net/ipv4/conf/*; do
  echo 1 >"$conf/accept_local"
  echo 0 >"$conf/rp_filter"
done
echo 0 >/proc/sys/net/ipv6/conf/default/accept_dad
echo 1 >/proc/sys/net/ipv6/conf/all/keep_addr_on_down
# What this machine sends looks in table 10 before the local table. See /.lab/veth.
for family in -4 -6; do
  /.lab/bin/ip $family -batch - <<RULES
link set lo up
rule add priority 11 iif lo table 10
rule add priority 12 table local
rule delete priority 0
RULES
done
for link in $(cat /.lab/links); do /.lab/veth add "$link"; done
chmod 666 /dev/infiniband/rdma_cm
/.lab/veth watch &
# The kernel has finished patching itself, so the other processors can start.
for online in /sys/devices/system/cpu/cpu[1-9]*/online; do
  [ ! -e "$online" ] || echo 1 >"$online"
done
exec /.lab/agent
