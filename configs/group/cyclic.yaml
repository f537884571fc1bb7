_target_: eqlayers.groups.cyclic
n: 4
