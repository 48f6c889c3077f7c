"""What `halo.build` is measured against: hand-written Ascend C, and the vendor's operators."""
