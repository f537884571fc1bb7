_target_: eqlayers.groups.special_orthogonal
n: 3
