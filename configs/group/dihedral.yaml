_target_: eqlayers.groups.dihedral
n: 4
