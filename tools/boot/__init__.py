"""`make test-boot`: the real installer and the real `cork-rig`, under a real systemd in QEMU."""
