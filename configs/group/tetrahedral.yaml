_target_: eqlayers.groups.tetrahedral
reflections: false
