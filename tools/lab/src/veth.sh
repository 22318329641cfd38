#!/bin/sh
# The guest's links: each is a veth pair with an RDMA device at either end, numbered from 0.
#   add N | remove N   makes or removes link N
#   watch              restores a link's routes whenever it comes back up
set -eu
PATH=/.lab/bin:/bin

# Sets the numbers of link $1's ends, and their addresses. `image::addresses` has the same.
name_ends() {
  a=$((2 * $1)) b=$((2 * $1 + 1))
  a_mac=02:00:00:00:0$1:01 b_mac=02:00:00:00:0$1:02
  if [ "$1" = 0 ]; then
    a4=192.0.2.1 b4=192.0.2.2 bits=24 a6=2001:db8::1 b6=2001:db8::2
  else
    a4=203.0.113.$((16 * $1 + 1)) b4=203.0.113.$((16 * $1 + 2)) bits=28 a6=2001:db8:$1::1 b6=2001:db8:$1::2
  fi
}

# Both ends are local, so the kernel would take a short cut through lo, and rdma_cm would give a client the server's
# own device. Table 10, which init puts before the local one, sends what is for one end out of the other.
# Neighbours are fixed, because looking one up delays the first connection by seconds.
crossings() {
  for ends in "$a4 $b4" "$a6 $b6"; do
    echo "route replace ${ends#* } dev net$a src ${ends% *} table 10"
    echo "route replace ${ends% *} dev net$b src ${ends#* } table 10"
    echo "neighbour replace ${ends#* } dev net$a lladdr $b_mac"
    echo "neighbour replace ${ends% *} dev net$b lladdr $a_mac"
  done
}

# Adds or deletes ($1) the rules for the end on interface $2, whose address is $3 and whose peer's is $4.
rules_of_end() {
  # An end still reaches itself.
  echo "rule $1 priority 10 iif lo from $3 to $3 table local"
  echo "rule $1 priority 10 oif $2 to $3 table local"
  # rdma_cm checks the way back to a client with a lookup that does not come from lo.
  echo "rule $1 priority 10 oif $2 to $4 table 10"
  # While the link is down, there is no short cut either.
  echo "route $1 unreachable $4 metric 2000 table 10"
}

rules() {
  { rules_of_end "$1" "net$a" "$a4" "$b4" && rules_of_end "$1" "net$b" "$b4" "$a4"; } | ip -4 -batch -
  { rules_of_end "$1" "net$a" "$a6" "$b6" && rules_of_end "$1" "net$b" "$b6" "$a6"; } | ip -6 -batch -
}

read -r driver </.lab/driver
[ "$1" = watch ] || name_ends "$2"
case $1 in
  add)
    ip -batch - <<END
link add net$a address $a_mac mtu 4200 type veth peer name net$b address $b_mac mtu 4200
address add $a4/$bits dev net$a
address add $b4/$bits dev net$b
address add $a6/64 dev net$a nodad
address add $b6/64 dev net$b nodad
link set net$a up
link set net$b up
$(crossings)
END
    rules add
    for end in $a $b; do rdma link add "$driver$end" type "$driver" netdev "net$end"; done
    chmod 666 /dev/infiniband/uverbs*
    ;;
  remove)
    for end in $a $b; do rdma link delete "$driver$end"; done
    rules delete
    ip link delete "net$a"
    ;;
  watch)
    ip -oneline monitor link address | while read -r _ name event; do
      case "$name $event" in net[0-9]*LOWER_UP* | net[0-9]*" inet "*)
        end=${name#net}
        name_ends $((${end%%[!0-9]*} / 2))
        crossings | ip -force -batch - 2>/dev/null || :
        ;;
      esac
    done
    ;;
esac
