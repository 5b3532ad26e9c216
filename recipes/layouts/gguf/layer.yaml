format: 2
name: blk.{i}
