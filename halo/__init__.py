"""halo: a scheduling language for Huawei Ascend NPUs."""
