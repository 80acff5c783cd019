"""Every instruction that the PTX 9.1 manual has, by its section. One that has no decoder is legal, but not modelled."""

_SECTIONS = {
    "Integer": "add sub mul mad mul24 mad24 sad div rem abs neg min max popc clz bfind fns brev bfe bfi szext bmsk "
    "dp4a dp2a add.cc addc sub.cc subc mad.cc madc",
    "Floating point": "testp copysign add sub mul fma mad div abs neg min max rcp sqrt rsqrt sin cos lg2 ex2 tanh",
    "Comparison and selection": "set setp selp slct",
    "Logic and shifts": "and or xor not cnot lop3 shf shl shr",
    "Data movement": "mov shfl prmt ld ldu st st.async st.bulk multimem.ld_reduce multimem.st multimem.red prefetch "
    "prefetchu applypriority discard createpolicy isspacep cvta cvt cvt.pack mapa getctarank tensormap.replace",
    "Asynchronous copies": "cp.async cp.async.commit_group cp.async.wait_group cp.async.wait_all cp.async.bulk "
    "cp.reduce.async.bulk cp.async.bulk.prefetch cp.async.bulk.tensor cp.reduce.async.bulk.tensor "
    "cp.async.bulk.prefetch.tensor cp.async.bulk.commit_group cp.async.bulk.wait_group multimem.cp.async.bulk "
    "multimem.cp.reduce.async.bulk",
    "Textures and surfaces": "tex tld4 txq istypep suld sust sured suq",
    "Control flow": "bra brx.idx call ret exit",
    "Synchronisation": "bar barrier bar.warp.sync barrier.cluster membar fence atom red red.async vote match "
    "activemask redux griddepcontrol elect tensormap.cp_fenceproxy clusterlaunchcontrol.try_cancel "
    "clusterlaunchcontrol.query_cancel",
    "mbarriers": "mbarrier.init mbarrier.inval mbarrier.expect_tx mbarrier.complete_tx mbarrier.arrive "
    "mbarrier.arrive_drop cp.async.mbarrier.arrive mbarrier.test_wait mbarrier.try_wait mbarrier.pending_count",
    "A warp's matrices": "wmma.load wmma.store wmma.mma mma mma.sp ldmatrix stmatrix movmatrix",
    "A warpgroup's matrices": "wgmma.mma_async wgmma.mma_async.sp wgmma.fence wgmma.commit_group wgmma.wait_group",
    "tcgen05": "tcgen05.alloc tcgen05.dealloc tcgen05.relinquish_alloc_permit tcgen05.ld tcgen05.st tcgen05.wait "
    "tcgen05.cp tcgen05.shift tcgen05.mma tcgen05.mma.sp tcgen05.mma.ws tcgen05.fence tcgen05.commit",
    "The stack": "stacksave stackrestore alloca",
    "Video": "vadd vsub vabsdiff vmin vmax vshl vshr vmad vset vadd2 vsub2 vavrg2 vabsdiff2 vmin2 vmax2 vset2 vadd4 "
    "vsub4 vavrg4 vabsdiff4 vmin4 vmax4 vset4",
    "Others": "brkpt nanosleep pmevent trap setmaxnreg",
}
INSTRUCTIONS = {section: names.split() for section, names in _SECTIONS.items()}
