# shellcheck shell=bash
# Builds and runs QEMU guests with an emulated NVDIMM, for scripts/test-dax and test-systemd.
# Sourced after common.sh. The script defines `scenarios`, a list of calls of `scenario`, and
# `boot NAME [QEMU OPTION...]`, which ends in `start_guest`.
PATH=$PATH:/usr/sbin:/sbin

# In the order of loading.
modules=(libnvdimm nd_btt nd_pmem device_dax dax_pmem nfit crc16 crc32c_generic mbcache jbd2 ext4
  virtio_ring virtio virtio_pci_legacy_dev virtio_pci_modern_dev virtio_pci virtio_blk)
# Kept too, for the scenario that loads them.
optional_modules=(brd libcrc32c raid6_pq xor zstd_compress btrfs)
# Count the name up when `fetch_parts` comes to keep other files.
parts=${cache:?}/guest-3
# The timer check fails on a busy host. Those after it only save time: with `norandmaps`, QEMU need
# not translate the same libraries anew for each process.
kernel_options=(console=ttyS0 quiet panic=-1 no_timer_check mitigations=off cryptomgr.notests
  norandmaps no5lvl)
nvdimm_size=128M
seconds_for_a_boot=900

# --- Building

# The compressed kernel within the image $1, found by the x86 boot protocol's header. Unpacked
# once on the host, it saves each guest some seconds.
kernel_payload() {
  local sectors offset length
  read -r sectors < <(od -An -t u1 -j $((0x1f1)) -N 1 "$1")
  read -r offset length < <(od -An -t u4 -j $((0x248)) -N 8 "$1")
  # Its last four bytes are the unpacked size.
  dd if="$1" iflag=skip_bytes,count_bytes skip=$(((sectors + 1) * 512 + offset)) \
    count=$((length - 4)) bs=1M status=none
}

# Makes the folder $draft the cache's $1.
keep_draft() {
  # It fails if another run was faster, whose files are as good.
  mv -T "$draft" "$1" 2>/dev/null || [ -d "$1" ]
  rm -rf "$draft"
}

# Keeps a kernel, its modules, busybox and ndctl in $parts.
fetch_parts() {
  [ ! -d "$parts" ] || return 0
  has apt-get || die "the guest is made of Debian's packages, and there is no apt-get to fetch them"
  say "Fetching Debian's kernel, busybox and ndctl into $parts; they are unpacked, not installed"
  as_root apt-get update -qq
  local packages package module unpacked=$work/unpacked
  # The kernel behind the metapackage, and ndctl's libraries but for the host's own libc.
  mapfile -t packages < <(apt-cache depends linux-image-amd64 ndctl |
    awk '$1 == "Depends:" && $2 ~ /^(linux-image|lib)/ && $2 != "libc6" { print $2 }')
  mkdir -p "$unpacked" "$cache"
  (cd "$unpacked" && apt-get download -qq busybox-static ndctl "${packages[@]}") ||
    die "apt-get could not download the guest's packages"
  for package in "$unpacked"/*.deb; do dpkg-deb --extract "$package" "$unpacked"; done

  draft=$(mktemp -d "$parts.XXXXXX")
  mkdir "$draft"/{bin,lib,modules}
  for module in "${modules[@]}" "${optional_modules[@]}"; do
    cp "$(find "$unpacked" -name "$module.ko")" "$draft/modules" ||
      die "this kernel has no $module.ko; Debian 12's has"
  done
  cp "$unpacked"/{bin/busybox,usr/bin/ndctl} "$draft/bin"
  kernel_payload "$unpacked"/boot/vmlinuz-* | xz --decompress >"$draft/kernel"
  find "$unpacked" -name 'lib*.so.*' -exec cp --no-dereference -t "$draft/lib" {} +
  keep_draft "$parts"
  rm -rf "$unpacked"
}

archive() { (cd "$1" && find . | cpio --create --format=newc --owner=0:0 --quiet); }

# initramfs_tree DIR: makes the least that boots, but for /init.
initramfs_tree() {
  mkdir -p "$1"/{bin,dev,mnt,proc,sys,tmp}
  cp "$parts/bin/busybox" "$1/bin"
  cp -r "$parts/modules" "$1"
  printf '%s\n' "${modules[@]}" >"$1/modules/order"
}

# add_scenarios DIR: puts them where they are in the checkout.
add_scenarios() {
  mkdir -p "$1"/{scripts/lib,tests}
  cp "${root:?}/scripts/lib/checks.sh" "$1/scripts/lib"
  cp -r "$root/tests/$suite" "$1/tests"
}

# prepare SUITE BINARY [SCENARIO...]: checks the arguments, and gets what every guest needs. Sets
# $binary, and $work, a folder that goes at exit.
prepare() {
  local name missing=()
  suite=$1 binary=$2 chosen=("${@:3}")
  [[ -f $binary && -x $binary ]] || die "$binary is not a program; build pmgate first"
  [ "$(uname -m)" = x86_64 ] || die "the guest runs this host's programs, so the host must be x86-64"
  for name in "${chosen[@]}"; do
    [ -f "$root/tests/$suite/$name.sh" ] || die "tests/$suite has no scenario $name"
  done

  draft=''
  work=$(mktemp -d)
  trap 'jobs -pr | xargs -r kill 2>/dev/null; wait; rm -rf "$work" ${draft:+"$draft"}' EXIT
  trap 'exit 130' INT
  trap 'exit 143' TERM

  has qemu-system-x86_64 || missing+=(qemu-system-x86)
  has cpio || missing+=(cpio)
  has xz || missing+=(xz-utils)
  has mkfs.ext4 && has debugfs || missing+=(e2fsprogs)
  install "${missing[@]}"
  fetch_parts
}

# --- Running. Each scenario has a process of its own, and a folder $run.

# start_guest INITRD KERNEL_OPTIONS [QEMU OPTION...]
start_guest() {
  : >"$run/console"
  # Never KVM, so that the guest's CPU is the same on every host.
  qemu-system-x86_64 -accel tcg -cpu max -smp 2 -m 1G,slots=2,maxmem=4G -machine pc,nvdimm=on \
    -object "memory-backend-file,id=pmem,share=on,mem-path=$run/nvdimm,size=$nvdimm_size,align=2M" \
    -device nvdimm,id=module,memdev=pmem -nodefaults -nic none -display none -serial stdio -no-reboot \
    -kernel "$parts/kernel" -initrd "$1" -append "${kernel_options[*]} $2" "${@:3}" \
    </dev/null >>"$run/console" 2>&1 &
  guest=$!
}

kill_guest() {
  [ -n "$guest" ] || return 0
  { kill -KILL "$guest" && wait "$guest"; } 2>/dev/null || true
  guest=''
}

# Waits until the command succeeds, then kills the guest. Fails if the guest does, or ends first.
kill_guest_when() {
  local deadline=$((SECONDS + seconds_for_a_boot))
  until "$@" || guest_failed || ! kill -0 "$guest" 2>/dev/null; do
    if [ $SECONDS -ge $deadline ]; then
      echo "(no result within $seconds_for_a_boot s)" >>"$run/console"
      break
    fi
    sleep 0.25
  done
  kill_guest
  cat "$run/console" >>"$run/consoles"
  "$@" && ! guest_failed
}

guest_passed() { grep -q '^GUEST PASSED' "$run/console"; }

guest_failed() { grep -q 'GUEST FAILED' "$run/console"; }

run_to_end() { boot "$@" && kill_guest_when guest_passed; }

run_scenario() {
  local name=$2 start=$SECONDS
  run=$work/$name guest=''
  trap 'kill_guest; rm -rf "$run"' EXIT
  trap 'exit 143' TERM
  mkdir "$run"
  truncate --size $nvdimm_size "$run/nvdimm"
  if "$@"; then
    echo "$name ... ok ($((SECONDS - start)) s)"
    echo "$name" >>"$work/passed"
  else
    echo "$name ... FAILED ($((SECONDS - start)) s). The guest's console:"
    tr -d '\r' <"$run/consoles" | cat -v | awk '{ print "    " $0 }'
  fi
}

# scenario HOW NAME [QEMU OPTION...]: runs the suite's NAME.sh on an NVDIMM of zeroes. As many run
# at once as the host has CPUs, or as $PMGATE_GUESTS says.
scenario() {
  [ ${#chosen[@]} = 0 ] || [[ " ${chosen[*]} " == *" $2 "* ]] || return 0
  while [ "$(jobs -pr | wc -l)" -ge "${PMGATE_GUESTS:-$(nproc)}" ]; do wait -n || true; done
  (run_scenario "$@") &
  started=$((started + 1))
}

run_scenarios() {
  local started=0 passed
  : >"$work/passed"
  scenarios
  wait
  passed=$(wc -l <"$work/passed")
  echo "$passed passed, $((started - passed)) failed"
  [[ $passed = "$started" && $passed -gt 0 ]]
}
