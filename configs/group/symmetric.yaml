_target_: eqlayers.groups.symmetric
n: 3
