#include "os/linux/cgroup.h"

#include "os/system.h"
#include "scratch_tree.h"

#include <sched.h>

static void expect_limits(const char *root, uint32_t cpu_count, uint64_t memory_bytes)
{
    thal_os_limits limits = thal_cgroup_limits(root);
    assert_int_equal(limits.cpu_count, cpu_count);
    assert_int_equal(limits.memory_bytes, memory_bytes);
}

static void absent_unlimited_and_broken_files_set_no_limit(void **state)
{
    expect_limits(*state, 0, 0);
    scratch_write(*state, "proc/self/cgroup", "nonsense\n0::/\n");
    scratch_write(*state, "sys/fs/cgroup/cpu.max", "max 100000\n");
    scratch_write(*state, "sys/fs/cgroup/memory.max", "max\n");
    expect_limits(*state, 0, 0);
    scratch_write(*state, "sys/fs/cgroup/cpu.max", "100000 0\n");
    scratch_write(*state, "sys/fs/cgroup/memory.max", "");
    expect_limits(*state, 0, 0);
}

static void v2_rounds_the_quota_up(void **state)
{
    scratch_write(*state, "proc/self/cgroup", "0::/\n");
    scratch_write(*state, "sys/fs/cgroup/memory.max", "1073741824\n");
    scratch_write(*state, "sys/fs/cgroup/cpu.max", "250000 100000\n");
    expect_limits(*state, 3, 1 << 30);
    scratch_write(*state, "sys/fs/cgroup/cpu.max", "200000 100000\n");
    expect_limits(*state, 2, 1 << 30);
    scratch_write(*state, "sys/fs/cgroup/cpu.max", "1000 100000\n");
    expect_limits(*state, 1, 1 << 30);
}

static void v2_takes_the_tightest_of_its_ancestors(void **state)
{
    scratch_write(*state, "proc/self/cgroup", "0::/pods/a:b\n");
    scratch_write(*state, "sys/fs/cgroup/pods/cpu.max", "200000 100000\n");
    scratch_write(*state, "sys/fs/cgroup/pods/memory.max", "9000\n");
    scratch_write(*state, "sys/fs/cgroup/pods/a:b/cpu.max", "800000 100000\n");
    scratch_write(*state, "sys/fs/cgroup/pods/a:b/memory.max", "4000\n");
    scratch_write(*state, "sys/fs/cgroup/pods/other/memory.max", "1\n");
    expect_limits(*state, 2, 4000);
}

static void v1_follows_each_controller_to_its_own_group(void **state)
{
    scratch_write(*state, "proc/self/cgroup", "5:cpuset:/x\n4:memory:/m\n3:cpu,cpuacct:/c\n0::/\n");
    scratch_write(*state, "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
    scratch_write(*state, "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
    scratch_write(*state, "sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n");
    expect_limits(*state, 0, 0);
    scratch_write(*state, "sys/fs/cgroup/cpu,cpuacct/c/cpu.cfs_quota_us", "150000\n");
    scratch_write(*state, "sys/fs/cgroup/cpu,cpuacct/c/cpu.cfs_period_us", "50000\n");
    scratch_write(*state, "sys/fs/cgroup/memory/m/memory.limit_in_bytes", "5000\n");
    expect_limits(*state, 3, 5000);
}

static void v1_in_a_container_has_its_group_mounted_as_the_top(void **state)
{
    scratch_write(*state, "proc/self/cgroup", "4:memory:/docker/1f\n3:cpu:/docker/1f\n");
    scratch_write(*state, "sys/fs/cgroup/cpu/cpu.cfs_quota_us", "400000\n");
    scratch_write(*state, "sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
    scratch_write(*state, "sys/fs/cgroup/memory/memory.limit_in_bytes", "7000\n");
    expect_limits(*state, 4, 7000);
}

static void the_affinity_mask_caps_the_cores(void **state)
{
    (void)state;
    cpu_set_t before;
    cpu_set_t one;
    assert_int_equal(sched_getaffinity(0, sizeof before, &before), 0);
    CPU_ZERO(&one);
    CPU_SET((size_t)sched_getcpu(), &one);
    assert_int_equal(sched_setaffinity(0, sizeof one, &one), 0);
    assert_int_equal(thal_system_cpu_count(), 1);
    assert_int_equal(sched_setaffinity(0, sizeof before, &before), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(absent_unlimited_and_broken_files_set_no_limit),
        scratch_test(v2_rounds_the_quota_up),
        scratch_test(v2_takes_the_tightest_of_its_ancestors),
        scratch_test(v1_follows_each_controller_to_its_own_group),
        scratch_test(v1_in_a_container_has_its_group_mounted_as_the_top),
        scratch_test(the_affinity_mask_caps_the_cores),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
