_target_: eqlayers.groups.icosahedral
reflections: false
