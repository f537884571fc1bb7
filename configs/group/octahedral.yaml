_target_: eqlayers.groups.octahedral
reflections: false
