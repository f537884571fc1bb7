_target_: eqlayers.groups.cyclic
n: 8
