_target_: eqlayers.groups.orthogonal
n: 5
